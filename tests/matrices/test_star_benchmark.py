import pytest

from benchmarks.__main__ import main


@pytest.mark.slow
def test_both_tasks_equal_both_scripts(tmp_path, capsys):
    main(["star", "--rows", "50000", "--runs", "1", "--data", str(tmp_path)])
    assert capsys.readouterr().out.count("| equal | yes |") == 4
