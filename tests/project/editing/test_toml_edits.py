import random
import tomllib

import pytest

from forerun.project.editing import settings

TEXT = """\
# The shop
timezone = 'Europe/Rome'   # head office

[params]
regions = [1,2]  # as typed

# ---- steps ----

# What finance reads
[steps.Revenue]   # since March
output = true
checks = [
  { not_null = ["day"] },  # or no report
  {unique=["day"]},
]

# Kept for audits
[steps.archive]
initial = '''
# no comment
[no header]
'''

# At night
[workflows.main]
schedule = "0 2 * * *"    # after the export
"""


@pytest.mark.parametrize(
    ("keys", "values", "old", "new"),
    [
        (("workflows", "main"), {"schedule": "@daily"}, '"0 2 * * *"', '"@daily"'),
        (("params",), {"regions": [1, 2], "k": 3}, "typed\n", "typed\nk = 3\n"),
        (("steps", "revenue"), {"output": None, "keep": "disk"}, "output = true\nchecks", "checks"),
        (("steps", "archive"), {"always": True}, "'''\n\n# At", "'''\nalways = true\n\n# At"),
        (("steps", "a b"), {"output": False}, "# At", '[steps."a b"]\noutput = false\n\n# At'),
        (("steps",), {"archive": None}, TEXT[TEXT.index("# Kept") : TEXT.index("# At")], ""),
        (("steps",), {"Revenue": None}, TEXT[TEXT.index("# What") : TEXT.index("# Kept")], ""),
        ((), {"threads": 2}, "office\n", "office\nthreads = 2\n"),
        (
            ("steps", "revenue"),
            {"checks": [{"not_null": ["day"]}, {"unique": ["day"]}, {"holds": "a > 0"}]},
            '["day"]},\n',
            '["day"]},\n  { holds = "a > 0" },\n',
        ),
    ],
)
def test_an_edit_changes_only_its_own_lines(keys, values, old, new):
    assert settings.update(TEXT, keys, values).replace('keep = "disk"\n', "") == TEXT.replace(old, new)


def test_a_renamed_table_takes_its_comments_along():
    text = settings.rename(TEXT, "steps", "revenue", "income")
    assert "# What finance reads\n[steps.income]   # since March\noutput = true\n" in text
    assert sorted(text.splitlines()) == sorted(TEXT.replace("Revenue", "income").splitlines())


@pytest.mark.parametrize(
    "text",
    [
        "# about it\n[steps.old]\noutput = true\n\n# next\n[steps.y]\n[[steps.old.checks]]\nholds = 'a'\n",
        "[steps]\nold = { output = true } # it\ny.output = true\n",
        "steps.old.output = true\nsteps.y.output = true\n",
    ],
)
def test_a_renamed_table_stays_where_it_is(text):
    assert settings.rename(text, "steps", "old", "new") == text.replace("old.", "new.").replace("old]", "new]").replace(
        "old =", "new ="
    )


LAYOUTS = [
    "",
    TEXT,
    "[steps]\na = { output = true }\nb.output = false # b\n",
    "steps.a.output = true\nsteps.a.args.k = 1\nparams = { k = 1 }",
    "[steps.a]\noutput = true\n[params]\nk = 1\n[steps.b]\noutput = true\n[steps.a.args]\nk = 1 # one\n",
    "[[steps.a.checks]]\nholds = 'x' # x\n\n# y\n[[steps.a.checks]]\nholds = 'y'\n\n[workflows.main]\n",
]


@pytest.mark.parametrize("layout", range(len(LAYOUTS)))
def test_edits_take_effect_in_any_layout(layout):
    choose = random.Random(layout).choice
    checks = [{"holds": "x"}, {"holds": 'a "b"\n\\'}, {"holds": "y", "set": {"a b": 1}}]
    values = {
        "output": [True, False, None],
        "args": [{"k": 1}, {"k": 1.0, "é": ["x"]}, None],
        "checks": [checks, checks[1:], checks[:1], None],
    }
    for _ in range(12):
        text = LAYOUTS[layout]
        expected = tomllib.loads(text).get("steps", {})
        for _ in range(4):
            step, value = choose("abc"), choose(values[key := choose(list(values))])
            text = settings.update(text, ("steps", step), {key: value})
            expected[step] = {k: v for k, v in (expected.get(step, {}) | {key: value}).items() if v is not None}
        found = tomllib.loads(text).get("steps", {})
        assert {k: v for k, v in found.items() if v} == {k: v for k, v in expected.items() if v}
