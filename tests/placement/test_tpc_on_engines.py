"""The TPC suites under --engine, with their tables on that engine. `-s` shows the share of nodes that ran there."""

import pytest
import test_tpc
from extent import LONG
from postgres_shop import shop  # noqa: F401
from spark_server import spark_url  # noqa: F401

import forerun as fr
from benchmarks.engines import project_on, share_of, suite

pytestmark = [pytest.mark.server, test_tpc.pytestmark]

SAMPLES = {
    ("postgres", "ds"): [f"ds{number:02}" for number in range(3, 100, 4)],
    ("spark", "h"): [f"h{number:02}" for number in (1, 13, 16, 21, 22)],
    ("spark", "ds"): test_tpc.SAMPLE,
}
LEAST_WHOLE = {"h": 20 / 22, "ds": 0.8}


@pytest.mark.parametrize("name", ["h", "ds"])
@pytest.mark.parametrize("engine", ["postgres", "spark"])
def test_the_queries_equal_the_oracle_on_the_engine(engine, name, request, tmp_path, generated):
    url = request.getfixturevalue("shop").url if engine == "postgres" else request.getfixturevalue("spark_url")
    pipeline = suite(name, generated, 0.01, tmp_path, () if LONG else SAMPLES.get((engine, name), ()))
    project = fr.Project(project_on(engine, url, pipeline, tmp_path / "project"))
    share = share_of(project.explain(engine=engine).after, engine)
    print(f"TPC-{name.upper()} on {engine}: {share}")
    test_tpc.assert_equal_to_the_oracle(pipeline, project, project.run(engine=engine))
    assert share.wholly_there / share.queries >= LEAST_WHOLE[name]
