"""The TPC suites under --engine, with their tables on that engine. `-s` shows the share of nodes that ran there."""

import pytest
import test_tpc
from extent import LONG
from postgres_shop import shop  # noqa: F401
from spark_project import QUICK
from spark_server import spark_url  # noqa: F401

import forerun as fr
from benchmarks.engines import project_on, share_of, suite

pytestmark = [pytest.mark.server, test_tpc.pytestmark]

SAMPLES = {
    ("postgres", "ds"): [f"ds{number:02}" for number in range(3, 100, 8)],
    ("spark", "h"): ["h13", "h21"],
    ("spark", "ds"): ["ds27", "ds51"],
}
LEAST_WHOLE = {"h": 20 / 22, "ds": 0.8}


@pytest.mark.parametrize("name", ["h", "ds"])
@pytest.mark.parametrize("engine", ["postgres", "spark"])
def test_the_queries_equal_the_oracle_on_the_engine(engine, name, request, tmp_path, generated):
    url = request.getfixturevalue("shop").url if engine == "postgres" else request.getfixturevalue("spark_url")
    pipeline = suite(name, generated, 0.01, tmp_path, () if LONG else SAMPLES.get((engine, name), ()))
    project = fr.Project(project_on(engine, url, pipeline, tmp_path / "project"))
    if engine == "spark" and not LONG:
        with (project.path / "forerun.toml").open("a") as settings:
            settings.write(f"\n[engines.spark.options]\n{QUICK}")
    share = share_of(project.explain(engine=engine).after, engine)
    print(f"TPC-{name.upper()} on {engine}: {share}")
    test_tpc.assert_equal_to_the_oracle(pipeline, project, project.run(engine=engine))
    assert share.wholly_there / share.queries >= LEAST_WHOLE[name]
