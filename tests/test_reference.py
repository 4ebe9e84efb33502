"""The reference pages say what the code says. `FORERUN_REWRITE=1` writes the parts that are made from it."""

import inspect
import os
import re
import tomllib
from pathlib import Path

import jsonschema
import pytest
from click.testing import CliRunner

import forerun as fr
from forerun.api.operators import OperatorOptions
from forerun.cli import main
from forerun.project.config import Config
from forerun.project.editing.settings import spelled
from forerun.project.schema import json_schema

ROOT = Path(__file__).parent.parent
SCHEMA = json_schema()
TABLES = {"Settings": SCHEMA, **SCHEMA["definitions"]}
WORDS = {"string": "text", "integer": "whole number", "array": "list", "object": "table"}


def assert_holds(path, text):
    if os.environ.get("FORERUN_REWRITE"):
        path.write_text(text)
    assert path.read_text() == text, "FORERUN_REWRITE=1 pytest tests/test_reference.py writes it"


def type_of(schema):
    if "enum" in schema:
        return ", ".join(f"`{spelled(each)}`" for each in schema["enum"])
    kinds = (WORDS.get(kind := each.get("type", "object"), kind) for each in schema.get("anyOf", [schema]))
    return " or ".join(kinds)


def table_of(name):
    rows = ["| key | type | default | meaning |", "| --- | --- | --- | --- |"]
    for key, own in TABLES[name]["properties"].items():
        default = "" if own.get("default", "") in ("", [], {}) else f"`{spelled(own['default'])}`"
        rows.append(f"| `{key}` | {type_of(own)} | {default} | {own['description']} |")
    return f"<!-- {name} -->\n" + "\n".join(rows) + "\n"


def test_the_page_of_settings_has_every_key():
    text = (page := ROOT / "docs/settings.md").read_text()
    assert set(re.findall(r"<!-- (\w+) -->", text)) == TABLES.keys()
    assert_holds(page, re.sub(r"<!-- (\w+) -->\n(\|.*\n)*", lambda found: table_of(found[1]), text))


def test_the_schema_in_the_docs_is_what_the_command_prints():
    jsonschema.Draft7Validator.check_schema(SCHEMA)
    assert_holds(ROOT / "docs/forerun.schema.json", CliRunner().invoke(main, ["schema"]).stdout)


def test_the_schema_takes_every_example_and_every_snippet():
    texts = [path.read_text() for top in ("examples", "src") for path in (ROOT / top).rglob("forerun.toml")]
    for page in [ROOT / "README.md", *(ROOT / "docs").rglob("*.md"), *(ROOT / "examples").glob("*/README.md")]:
        texts += re.findall(r"(?ms)^```toml\n(.*?)^```$", page.read_text())
    assert len(texts) > 25
    for text in texts:
        jsonschema.Draft7Validator(SCHEMA).validate(tomllib.loads(text))


@pytest.mark.parametrize(
    "text",
    [
        "time_zone = 'UTC'",
        "threads = 0",
        "steps.a.keep = 'forever'",
        "steps.a.to = { engine = 'shop' }",
        "steps.a.checks = [{ not_nul = ['id'] }]",
        "sources.a.key = 'id'",
        "workflows.a.early = { rows = 'many' }",
    ],
)
def test_the_schema_refuses_what_forerun_refuses(text, tmp_path):
    (tmp_path / "forerun.toml").write_text(text)
    with pytest.raises(fr.ProjectError):
        Config(tmp_path)
    assert not jsonschema.Draft7Validator(SCHEMA).is_valid(tomllib.loads(text))


def test_the_python_reference_has_every_name_and_parameter():
    lines = (ROOT / "docs/api.md").read_text().splitlines()
    inner = {"column", "axes", "as_column"}
    wanted = [(name, getattr(fr, name)) for name in fr.__all__]
    for kind in (fr.Project, fr.Table, fr.Matrix):
        wanted += [(name, member) for name, member in inspect.getmembers(kind) if name[0] != "_" and name not in inner]
    for name, member in wanted:
        words = {word for line in lines if re.search(rf"`(fr\.)?{name}\b", line) for word in re.findall(r"\w+", line)}
        has_own = inspect.isfunction(member) and member.__name__ == name
        assert {name, *(inspect.signature(member).parameters if has_own else ())} - {"self", "code"} <= words, name
    for option in OperatorOptions.__annotations__:
        assert any(line.startswith(f"| `{option}`") for line in lines), option
