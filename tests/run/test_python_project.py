import datetime

import pytest

import forerun as fr


def test_a_step_comes_as_tuples_or_a_frame_in_its_order(folder):
    table = folder.steps(ids="select id from orders order by id desc").project.table("ids")
    assert table.to_list() == [(3,), (2,), (1,)]
    assert list(table.to_pandas()["id"]) == list(table.to_polars()["id"]) == [3, 2, 1]
    assert table.to_arrow().to_pydict() == {"id": [3, 2, 1]}


def test_params_are_python_values(folder):
    day = datetime.date(2024, 2, 29)
    project = fr.Project(folder.steps(given="select $day, $names, $nothing").root, params={"day": day, "nothing": None})
    project.run(params={"names": ("o'clock",)})
    assert folder.rows("given") == [(day, ["o'clock"], None)]


def test_a_failed_run_raises_with_its_report(folder):
    with pytest.raises(fr.RunFailed, match="step bad failed") as caught:
        folder.steps(bad="select error('no')").run()
    assert [output.how for output in caught.value.report.outputs] == ["failed"]
