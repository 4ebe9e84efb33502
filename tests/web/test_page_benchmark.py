"""Its times mean nothing at this size."""

from extent import only_long

from benchmarks.__main__ import main


@only_long
def test_every_view_is_timed(capsys):
    main(["page", "--steps", "24", "--history", "20", "--runs", "1"])
    assert capsys.readouterr().out.count("every view within 1 s") == 5
