import pytest

from benchmarks.__main__ import main


@pytest.mark.slow
def test_each_kind_of_file_equals_duckdb(tmp_path, capsys):
    assert main(["text_files", "--rows", "6000", "--runs", "1", "--data", str(tmp_path)]) == 0
    assert capsys.readouterr().out.count("| equal | yes |") == 5
