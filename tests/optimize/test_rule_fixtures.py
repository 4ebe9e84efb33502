"""Each entry of fixtures/*.toml has `steps`, and a rule that `fires` on them or `never` does.

It may have `python`, the text of a module. The SQL of a step that this defines is then its meaning for the oracle, and
`macros` give the meaning of its functions.

All run under random costs: true ones would choose nothing on so few rows, and would leave a lone step as its text.
"""

import re
import tomllib
from pathlib import Path

import pytest
from pipelines import Pipeline

import forerun.run.planning  # noqa: F401 - importing a rule registers it
from forerun.optimize.placement import variants
from forerun.optimize.rule import RULES

FIXTURES = {
    f"{path.stem}.{name}": fixture
    for path in sorted(Path(__file__).with_name("fixtures").glob("*.toml"))
    for name, fixture in tomllib.loads(path.read_text()).items()
}
SOURCES = {
    "sales": """
        SELECT (i % 2900)::INTEGER AS id, nullif(i % 7, 6)::INTEGER AS shop, nullif(i % 11, 10)::INTEGER % 5 AS qty,
            (nullif(i % 13, 0) * 1.25)::DECIMAL(9, 2) AS price, ['2', '7', 'five', NULL][i % 4 + 1] AS note,
            TIMESTAMP '2024-02-28' + to_minutes(nullif(i, 9)) AS sold,
            [[1, 2], [], NULL, [1, NULL], [3]][i % 5 + 1] AS tags
        FROM range(3000) AS t(i)""",
    "returns": """
        SELECT (i * 3 % 500)::INTEGER AS id, nullif(i % 5, 4)::INTEGER AS shop, nullif(i % 4, 0)::INTEGER AS qty
        FROM range(600) AS t(i)""",
    "shops": """
        FROM (VALUES (1, 1, 'quay'), (2, 1, 'mill'), (2, 2, 'yard'), (3, NULL, 'five'), (9, 2, NULL), (NULL, 1, 'van'))
        AS t(shop, region, name)""",
}
SEEDS_TO_FIND = range(30)
SEEDS_TO_MISS = range(2)


def fired(fixture, root, seeds):
    """The rules of one run for each seed. Every run must equal the oracle."""
    steps = fixture["steps"]
    read = {name for sql in steps.values() for name in re.findall(r"(?:from|join) (\w+)", sql)}
    pipeline = Pipeline({name: SOURCES[name] for name in read & SOURCES.keys()}, steps, sorted(steps.keys() - read))
    pipeline.python, pipeline.macros = fixture.get("python", ""), fixture.get("macros", [])
    pipeline.write(root)
    expected = pipeline.expected()
    for seed in seeds:
        yield {use.rule for use in pipeline.assert_runs(root, expected, cost_noise=seed).rewrites}


@pytest.mark.parametrize("name", [name for name, fixture in FIXTURES.items() if "fires" in fixture])
def test_the_rule_fires_and_changes_no_result(name, tmp_path):
    rule = RULES[FIXTURES[name]["fires"]]
    assert any(rule.name in rules for rules in fired(FIXTURES[name], tmp_path, SEEDS_TO_FIND if rule.by_cost else [0]))


@pytest.mark.parametrize("name", [name for name, fixture in FIXTURES.items() if "fires" not in fixture])
def test_the_rule_holds_back(name, tmp_path):
    rule = RULES[FIXTURES[name]["never"]]
    for rules in fired(FIXTURES[name], tmp_path, SEEDS_TO_MISS if rule.by_cost else [0]):
        assert rule.name not in rules


def test_every_rule_has_a_fixture_that_fires_it():
    """Those of placement need a server: tests/placement/test_variants.py fires each."""
    wanted = {name for name in RULES if not hasattr(variants, name)}
    assert {fixture["fires"] for fixture in FIXTURES.values() if "fires" in fixture} == wanted
