"""Writing into a project: only inside it, all files or none, and never over someone else's change."""

from __future__ import annotations

import codecs
import os
import re
import shutil
import unicodedata
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from difflib import SequenceMatcher
from pathlib import Path
from typing import NamedTuple

from forerun.errors import Place, ProjectError

_LONGEST_NAME = 200
"""In bytes. File systems take 255, and a file is first written under a longer name."""


class Change(NamedTuple):
    before: bytes | None
    """None for a file that is not there."""
    after: bytes | Path | None
    """A path is that of a file, too large to hold in memory, to be copied."""


def is_plain(name: str) -> bool:
    """Whether a file can have this name on any system, and is then not hidden."""
    odd = re.search(r'[/\\:*?"<>|]', name) or any(unicodedata.category(each) in ("Cc", "Cs") for each in name)
    return not odd and name == name.strip() and name[:1] not in ("", ".", "~") and len(name.encode()) <= _LONGEST_NAME


def inside(root: Path, path: str) -> Path:
    """The file that a write to `path` would reach, with links followed."""
    target = Path(os.path.realpath(root / path))
    for reached in (target, Path(os.path.realpath((root / path).parent))):
        if not reached.is_relative_to(os.path.realpath(root)):
            hint = "forerun writes only inside the project's folder: edit that file with another program"
            raise ProjectError("this leads out of the project", Place(path), hint)
    return target


def read(root: Path, path: str) -> bytes | None:
    try:
        return (root / path).read_bytes()
    except FileNotFoundError:
        return None
    except OSError as error:
        raise ProjectError(f"cannot read this file: {error.strerror}", Place(path)) from None


def _lines(path: str, contents: bytes) -> list[str]:
    try:
        return re.findall(r"[^\n]*\n|[^\n]+", contents.decode("utf-8-sig"))
    except UnicodeDecodeError:
        raise ProjectError("this file is not UTF-8", Place(path), "save it as UTF-8") from None


def text_of(path: str, contents: bytes | None) -> str:
    """As an editor holds it: with no byte order mark, and with plain line endings."""
    return "".join(_lines(path, contents or b"")).replace("\r\n", "\n")


def like(path: str, original: bytes | None, text: str) -> bytes:
    """`text` with the original's byte order mark. A line that stays keeps its ending, and others get the usual one."""
    old, new = _lines(path, original or b""), _lines(path, text.replace("\r\n", "\n").encode(errors="replace"))
    lines = new
    if returns := sum(line.endswith("\r\n") for line in old):
        usual = "\r\n" if 2 * returns >= sum(line.endswith("\n") for line in old) else "\n"
        lines = [line.replace("\n", usual) for line in new]
        plain = [line.replace("\r\n", "\n") for line in old]
        for start, at, size in SequenceMatcher(None, plain, new).get_matching_blocks():
            lines[at : at + size] = old[start : start + size]
    return codecs.BOM_UTF8 * (original or b"").startswith(codecs.BOM_UTF8) + "".join(lines).encode()


def _refuse_changed(root: Path, changes: Mapping[str, Change]) -> None:
    for path, change in changes.items():
        if change.before is None and os.path.lexists(root / path):
            raise ProjectError("a file of this name is there already", Place(path), "nothing was written")
        if change.before is not None and read(root, path) != change.before:
            hint = "nothing was written; undo your change to this file, then make it again"
            raise ProjectError("this file has changed since it was opened", Place(path), hint)


def _aside(target: Path, contents: bytes | Path, cleanup: ExitStack) -> Path:
    """A hidden file beside `target`, with its permissions."""
    aside = target.with_name(f".{os.urandom(8).hex()}.tmp")
    with aside.open("xb") as stream:
        cleanup.callback(aside.unlink, missing_ok=True)
        with suppress(FileNotFoundError):
            shutil.copymode(target, aside)
        if isinstance(contents, Path):
            with contents.open("rb") as source:
                shutil.copyfileobj(source, stream)
        else:
            stream.write(contents)
        stream.flush()
        os.fsync(stream.fileno())
    return aside


def _make_folders(folder: Path, undo: ExitStack) -> None:
    for missing in reversed([each for each in (folder, *folder.parents) if not each.exists()]):
        missing.mkdir()
        undo.callback(_remove_if_empty, missing)


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


def write(root: Path, changes: Mapping[str, Change]) -> None:
    """Everything is written aside before anything is renamed into place, and removals come last."""
    targets = {path: inside(root, path) for path in changes}
    _refuse_changed(root, changes)
    path = ""
    try:
        with ExitStack() as undo:
            with ExitStack() as cleanup:
                staged = {}
                for path, change in changes.items():
                    if change.before is not None and not os.access(targets[path], os.W_OK):
                        raise ProjectError("this file is read-only", Place(path), "nothing was written")
                    if change.after is not None:
                        _make_folders(targets[path].parent, undo)
                        staged[path] = _aside(targets[path], change.after, cleanup)
                _refuse_changed(root, changes)
                for path in sorted(changes, key=lambda path: path not in staged):
                    if path in staged:
                        staged[path].replace(targets[path])
                    else:
                        (root / path).unlink()
                    undo.callback(_restore, targets[path], changes[path].before)
            undo.pop_all()
    except OSError as error:
        raise ProjectError(f"cannot write this file: {error.strerror}", Place(path), "nothing was written") from None


def _restore(target: Path, before: bytes | None) -> None:
    if before is None:
        target.unlink()
    else:
        with ExitStack() as cleanup:
            _aside(target, before, cleanup).replace(target)
