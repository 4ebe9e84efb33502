"""forerun.toml, params, and the files of a project as people save them."""

import datetime
from decimal import Decimal

import pytest


@pytest.mark.parametrize(
    ("toml", "message", "line"),
    [
        ("\ntimezon = 'UTC'", 'did you mean "timezone"', 2),
        ("[steps.one]\n# ouput\nouput = true", 'did you mean "output"', 3),
        ("[sources.orders]\nseperator = ';'", 'did you mean "separator"', 2),
        ("[steps.onne]", 'did you mean "one"', 1),
        ("[sources.order]", 'did you mean "orders"', 1),
        ("[workflows.w]\noutputs = ['orders']", '"orders" is a source, not a step', 2),
        ("[steps.one]\noutput = 'yes'", "expected true or false, got text", 2),
        ("[steps.one]\ndepends_on = 'a'", "expected a list, got text", 2),
        ("steps = 1", "expected a table, got a whole number", 1),
        ("[steps]\none = 1", "expected a table", 2),
        ("threads = 0", ">= 1", 1),
        ("timezone = 'Europe/Roma'", 'did you mean "Europe/Rome"', 1),
        ("timezone = '../x'", "no time zone", 1),
        ("memory_limit = 'lots'", 'write it like "8GB"', 1),
        ("threads = 1\ntimezone = Europe", "invalid TOML", 2),
        ("[params]\nn = 1\nN = 2", 'both "n" and "N"', 3),
        ("[workflows.information_schema]", "is taken", 1),
        ("[steps.one]\nto = 'one.xls'", "cannot tell the format", 2),
        ("[steps.one]\nto = 'data/one.csv'", "among the project's sources", 2),
        ("sources.s.path = 'in/**/*.csv'\nsteps.one.to = 'in/a/b/c.csv'", "among the project's sources", 2),
        ("[steps.one]\nto = 'one.csv'\n[workflows.a]\n[workflows.b]", "{workflow}", 2),
        ("[steps.one]\nto = 'one.csv'\noutput = false", "so it is an output", 3),
        ("[sources.orders]\nkey = ['id']", "both key and order_by", 1),
        ("[sources.orders]\nkey = ['idd']\norder_by = 'amount'", 'did you mean "id"', 2),
        ("[steps.one]\nchecks = [{}]", "one of not_null, unique and holds", 2),
        ("[workflows.previous]", "is taken", 1),
        ("[engines.shop]\ntype = 'postgres'", "needs a type and a url", 1),
        ("[steps.segments]\noperator = 'none'", 'no operator named "none"', 2),
        ("[steps.one]\nto = { engine = 'shop' }", "missing required field table", 2),
    ],
)
def test_a_wrong_setting_is_refused_at_its_line(folder, toml, message, line):
    text = folder.steps(one="from orders").toml(toml).refusal()
    assert message in text
    assert f"forerun.toml:{line}:" in text


def test_files_as_windows_saves_them_are_read(folder):
    folder.write("forerun.toml", "\ufeff[params]\r\nn = 2\r\n")
    folder.write("macros/Twice.SQL", "\ufeff-- é\r\ncreate macro twice(x) as 2 * x -- why\r\n;\r\n")
    folder.write("steps/Sub folder/Four.SQL", "\ufeff-- é\r\nselect twice($N) -- four\r\n;\r\n/* end */\r\n")
    folder.write("steps/.#Four.sql", "an editor's lock")
    folder.write("steps/notes.md", "not a step")
    assert folder.run().keys() == {"Four"}
    assert folder.rows("four") == [(4,)]


@pytest.mark.parametrize(
    ("declared", "typed", "value"),
    [
        ("'a'", "007", "007"),
        ("'a'", "'; drop table orders; --", "'; drop table orders; --"),
        ("1", "-2", -2),
        ("0.5", "0.1", Decimal("0.1")),
        ("true", "false", False),
        ("2024-01-01", "2025-02-03", datetime.date(2025, 2, 3)),
        ("[1]", "2,3", [2, 3]),
        ("['a']", "01", ["01"]),
        ("['a']", "['b,c', 'd']", ["b,c", "d"]),
        ("{ a = 1 }", "{ a = 2 }", {"a": 2}),
    ],
)
def test_a_param_on_the_command_line_is_read_like_the_projects_own(folder, declared, typed, value):
    folder.steps(one="select $p as p").toml(f"params.p = {declared}").cli("run", "--param", f"p={typed}")
    assert folder.rows("one") == [(value,)]


@pytest.mark.parametrize(("declared", "typed"), [("1", "many"), ("['a']", "[IT,DE]")])
def test_a_param_that_cannot_be_read_is_refused(folder, declared, typed):
    assert typed in folder.steps(one="select $p").toml(f"params.p = {declared}").refusal("--param", f"p={typed}")


@pytest.mark.parametrize(
    "line",
    [
        'url = "postgresql://me:hunter2@host/db',
        'uri = "host=db password=hunter2"',
        'url = "sc://host/;token=hunter2" x',
        'option = { "fs.s3a.secret.key" = "hunter2" }',
    ],
)
def test_an_error_shows_its_line_without_the_secret(folder, line):
    text = folder.steps(one="select 1").toml(f"[engines.shop]\n{line}\n").refusal()
    assert line.replace("hunter2", "*******") in text
