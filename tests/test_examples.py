import shutil
from pathlib import Path

import duckdb
import pytest
from oracle import assert_same, contents, run_steps

import forerun as fr
from examples.archive import land as archive
from examples.flights import demo
from examples.flights.prepare import TABLES, prepare
from examples.orders.land import land
from examples.peaks.generate import generate
from examples.traffic import feed

EXAMPLES = Path(__file__).parents[1] / "examples"


def copy_of(name, folder):
    made = shutil.ignore_patterns("data", "out", ".forerun", "warehouse.duckdb*")
    return shutil.copytree(EXAMPLES / name, folder / name, ignore=made)


def assert_runs_as_written(folder, sources, order, setup):
    report = fr.Project(folder).run(full=True)
    assert report.rewrites and not report.fallbacks
    texts = {path.stem: path.read_text() for path in folder.glob("steps/**/*.sql")}
    outputs = [output.name for output in report.outputs]
    assert sorted(texts) == sorted([*order, *outputs])
    expected = run_steps(sources, {name: texts[name] for name in (*order, *outputs)}, setup)
    with duckdb.connect(folder / "warehouse.duckdb", read_only=True) as warehouse:
        for output in report.outputs:
            assert output.rows
            assert_same(contents(warehouse, output.name), contents(expected, output.name), ordered=True)


@pytest.fixture
def flights(tmp_path):
    folder = copy_of("flights", tmp_path)
    prepare(folder / "data")
    lines = (folder / "data/flights.csv").read_text().splitlines(keepends=True)
    (folder / "data/flights.csv").write_text("".join(lines[::5]))
    return folder


def test_flights_equals_its_steps_as_written(flights):
    sources = {name: f"FROM read_csv('{flights}/data/{name}.csv', nullstr = 'NA', sample_size = -1)" for name in TABLES}
    params = ["months = [6, 7, 8]", "late_after = 15", "least_flights = 500"]
    setup = [*(f"SET VARIABLE {param}" for param in params), (flights / "macros/percent.sql").read_text()]
    order = ["departures", "conditions", "aircraft", "flight_details", "daily_routes", "season_routes"]
    assert_runs_as_written(flights, sources, order, setup)
    assert (flights / "out/airline_ranking.csv").read_text().startswith("airline,flights,late_percent")


def test_the_demo_shows_results_rewrites_and_times(flights, capsys, monkeypatch):
    monkeypatch.setattr(demo, "ROUNDS", 1)
    demo.main(flights)
    printed = capsys.readouterr().out
    for words in ("Delta Air Lines", "prune_columns", "as written", "All 4 outputs equal"):
        assert words in printed


def test_peaks_equals_its_steps_as_written(tmp_path):
    folder = copy_of("peaks", tmp_path)
    generate(folder / "data", 200_000)
    sources = {"calls": f"FROM '{folder}/data/calls/*.parquet'", "voronoi": f"FROM '{folder}/data/voronoi.parquet'"}
    params = ["regions = [1, 2, 5]", "test_from = DATE '2015-06-01'", "least_ratio = 1.2"]
    branches = [
        step % part for part in ("train", "test") for step in ("filter_%s", "locate_%s", "region_%s", "calc_%s_sum")
    ]
    order = ["extract_ts", "calc_num", *branches, "week_aggr", "calc_ratio"]
    assert_runs_as_written(folder, sources, order, [f"SET VARIABLE {param}" for param in params])


def test_orders_is_maintained_through_late_corrected_and_deleted_rows(tmp_path):
    folder, hows, first_day = copy_of("orders", tmp_path), [], set()
    log = f"read_csv('{folder}/data/orders/*.csv', types = {{amount: 'decimal(9, 2)'}})"
    latest = f"FROM (SELECT DISTINCT ON (id) * FROM {log} ORDER BY version DESC) WHERE change != 'delete'"
    steps = {name: (folder / f"steps/{name}.sql").read_text() for name in ("sales", "daily_revenue", "top_customers")}
    for _ in range(4):
        land(folder / "data")
        report = fr.Project(folder).run(incremental=True)
        assert not report.fallbacks
        hows += [output.how for output in report.outputs]
        with run_steps({"orders": latest}, steps) as expected, duckdb.connect(folder / "warehouse.duckdb") as warehouse:
            for output in report.outputs:
                assert_same(contents(warehouse, output.name), contents(expected, output.name), ordered=True)
            first_day.add(warehouse.execute("FROM daily_revenue").fetchone())
    assert hows == ["full"] * 2 + ["incremental"] * 6
    assert len(first_day) == 4


def test_traffic_finds_the_jam_once_its_file_has_come(tmp_path):
    project, jams = fr.Project(copy_of("traffic", tmp_path)), []
    for files in (1, 2):
        feed.land(project.path / "data")
        report = project.run()
        assert not report.fallbacks
        assert [(check.step, check.rows) for check in report.checks] == [("speeds", 2 * files)]
        jams.append(project.query("select minute(period), stretch from main.jams order by all").to_list())
    assert jams == [[], [(5, 2000), (5, 2500)]]


@pytest.mark.slow
def test_archive_keeps_every_day_and_finds_the_burst(tmp_path):
    project = fr.Project(copy_of("archive", tmp_path))
    for _ in range(3):
        archive.land(project.path / "data")
        assert not project.run().fallbacks
    assert project.query("select count(distinct day), count(*) from history").to_list() == [(3, 3 * 3 * 24)]
    assert project.query("select region, day(day), hour from peaks").to_list() == [(1, 3, 21)]
