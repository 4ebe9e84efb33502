"""The examples of the README and of every page in docs/ run, and their links resolve.

A page's fenced blocks run from top to bottom, starting in an empty folder. What happens depends on the block:

- After a line that holds only a path in backticks and a colon, it is written to that file.
- `console`: each `$ command` runs, and `cd` carries over. What follows a command is its output, without progress
  lines. Spacing, durations and the times of runs may differ, `...` stands for any text, and a command with no output
  shown may print anything. A command must succeed, unless its output shows `error:` or `$ echo $?` comes next.
- `python` runs, and `pycon` runs as a doctest. They share their names within a page.
- `toml` must be a valid forerun.toml, `sql` must parse, and so must `json`.
- `sh` is for what is too slow to run here, such as installing. Only the options of its `forerun` lines are checked.
- `text` and `mermaid` are illustrations. A block of any other language, or of none, is an error.
"""

import doctest
import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path
from urllib.parse import unquote

import duckdb
import pytest
from click.testing import CliRunner

from forerun.cli import main
from forerun.project.config import Config

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"(?ms)(?:^`(?P<path>[^`\s]+)`:\n+)?^```(?P<language>\w*)\n(?P<body>.*?)^```$")
VARIES = re.compile(r"\b\d+ ms\b|\b\d+\.\d+ s\b|\d{4}-\d\d-\d\dT[\d:.]+[+-]\d\d:\d\d")
LOOSELY = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def call(command):
    """The exit status and the output. forerun alone runs in this process, which saves its start-up."""
    words = list(shlex.shlex(command, posix=True, punctuation_chars=True))
    alone = {"|", "||", "&&", ";", "<", ">", ">>"}.isdisjoint(words)
    if alone and words[0] == "cd":
        os.chdir(shlex.split(command)[1])
        return 0, ""
    if alone and words[0] == "forerun":
        arguments = shlex.split(command, comments=True)[1:]
        result = CliRunner().invoke(main, arguments, prog_name="forerun", catch_exceptions=False)
        return result.exit_code, result.output
    done = subprocess.run(command, shell=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    return done.returncode, done.stdout


def run_console(body):
    entries, status = re.findall(r"(?m)^\$ (.*)\n((?:(?!\$ ).*\n)*)", body), 0
    assert entries, f"no command in:\n{body}"
    for (command, shown), (following, _) in zip(entries, [*entries[1:], ("", "")], strict=True):
        status, output = (0, f"{status}\n") if command == "echo $?" else call(command)
        output = re.sub(r"(?m)^(built|stopped) .* in .*\n", "", output)
        printed = f"$ {command}\n{output}"
        assert following == "echo $?" or bool(status) == ("error:" in shown), printed
        if shown.strip():
            assert doctest.OutputChecker().check_output(VARIES.sub("…", shown), VARIES.sub("…", output), LOOSELY), (
                printed
            )


def check_options(body):
    for line in re.findall(r"(?m)^forerun (\w.*)", body):
        name, *arguments = shlex.split(line, comments=True)
        known = {option for param in main.commands[name].params for option in param.opts} | {"--help"}
        assert {word.partition("=")[0] for word in arguments if word.startswith("--")} <= known, line


@each_page
def test_the_examples_run_and_print_what_the_page_shows(page, tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    names = {}
    for block in BLOCK.finditer(page.read_text()):
        body = block["body"]
        match "file" if block["path"] else block["language"]:
            case "file":
                Path(block["path"]).parent.mkdir(parents=True, exist_ok=True)
                Path(block["path"]).write_text(body)
            case "console":
                run_console(body)
            case "python":
                exec(compile(body, page.name, "exec"), names)
            case "pycon":
                examples = doctest.DocTestParser().get_doctest(body, names, page.name, str(page), 0)
                assert not doctest.DocTestRunner(optionflags=LOOSELY).run(examples, clear_globs=False).failed
                names |= examples.globs
            case "toml":
                (folder := tmp_path_factory.mktemp("settings")).joinpath("forerun.toml").write_text(body)
                Config(folder)
            case "sql":
                duckdb.extract_statements(body)
            case "json":
                json.loads(body)
            case "sh":
                check_options(body)
            case language:
                assert language in ("text", "mermaid"), f"this block needs a known language:\n{body}"


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", BLOCK.sub("", page.read_text()))
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_relative_links_resolve(page):
    prose = re.sub(r"`[^`\n]*`", "", BLOCK.sub("", page.read_text()))
    for link in re.findall(r"""(?:\]\(|\bsrc="|\bhref=")(?!\w+:)([^)"\s]+)""", prose):
        path, _, anchor = unquote(link).partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or target.suffix != ".md" or anchor in anchors(target), link


def test_every_command_and_option_is_described():
    text = (ROOT / "docs/commands.md").read_text()
    for name, command in main.commands.items():
        assert f"\n## {name}\n" in text
        for option in (option for param in command.params for option in param.opts if option.startswith("-")):
            assert re.search(rf"`{option}[` ]", text), f"{name} {option}"
