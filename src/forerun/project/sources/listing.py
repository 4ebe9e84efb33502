"""Which files a source has, and whether they changed. A run with nothing to do gets no further: keep imports light."""

from __future__ import annotations

import glob
import hashlib
import os
import stat
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from forerun.errors import Place, ProjectError

_TEXT_FORMATS = {"csv": "csv", "tsv": "tsv", "jsonl": "jsonl", "ndjson": "jsonl", "json": "json"}
_FORMATS = {**_TEXT_FORMATS, "parquet": "parquet", "xlsx": "xlsx"}
_READABLE = "forerun reads csv, tsv, jsonl, ndjson and json (also as .gz), parquet and xlsx"

_TEMPORARY = ("~", ".tmp", ".temp", ".part", ".partial", ".crdownload", ".download", ".swp", ".bak", ".lock")
_NOTE_NAMES = ("readme", "license", "licence", "notice", "notes", "changelog", "thumbs.db", "desktop.ini")
_NOTE_ENDINGS = (
    *(".md", ".rst", ".pdf", ".docx", ".png", ".jpg", ".jpeg", ".svg"),
    *(".py", ".sh", ".sql", ".ipynb", ".toml", ".yml", ".yaml"),
    *(".crc", ".md5", ".sha1", ".sha256", ":zone.identifier"),
)

_MOST_HASHED_FILES = 64
_MOST_HASHED_BYTES = 2 << 20
_SECOND_NS = 10**9
_TICK_NS = 20_000_000


class SourceFile(NamedTuple):
    """A file as it stood when it was listed."""

    path: str
    size: int
    mtime_ns: int
    ctime_ns: int
    inode: int


def file_format(path: str) -> str | None:
    """csv, tsv, jsonl, json, parquet or xlsx; None for a file that forerun cannot read."""
    stem, _, ending = path.lower().rpartition(".")
    return _TEXT_FORMATS.get(stem.rpartition(".")[2]) if ending == "gz" else _FORMATS.get(ending)


def shown(root: Path, path: str) -> str:
    """`path` as a message spells it: relative, where it is inside the project."""
    return path.removeprefix(os.path.join(os.path.abspath(root), ""))


def discover(root: Path) -> list[tuple[str, str]]:
    """The source name and project-relative path of each entry of `data/`. A name may come twice."""
    try:
        with os.scandir(root / "data") as scan:
            entries = sorted((entry.name, entry.is_dir()) for entry in scan)
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        raise ProjectError(f"cannot list the sources: {error.strerror}", Place("data")) from None
    return [
        (name if is_folder else _stem(name), f"data/{name}")
        for name, is_folder in entries
        if not _is_hidden(name) and (is_folder or not _is_note(name))
    ]


def list_files(root: Path, name: str, path: str) -> tuple[SourceFile, ...]:
    """The data files that `path` names, sorted. Anything that may be data but cannot be read is an error."""
    found = _find(root, path, _is_no_data)
    files = tuple(file for file in found if not _is_note(file.path))
    if not files:
        if glob.has_magic(path) or (root / path).exists():
            raise ProjectError(f'source "{name}" has no data files', Place(path), _READABLE)
        hint = f"restore it, or set path under [sources.{name}] in forerun.toml"
        raise ProjectError(f'the file or folder of source "{name}" does not exist', Place(path), hint)
    for file in files:
        if not file_format(file.path):
            hint = f'{_READABLE}\nconvert it, or start its name with "_" to have it skipped'
            place = Place(shown(root, file.path))
            raise ProjectError(f'source "{name}" has a file that forerun cannot read', place, hint)
        if not file.size:
            hint = "export it again, or remove it; a table with no rows still has its header"
            raise ProjectError(f'source "{name}" has an empty file (0 bytes)', Place(shown(root, file.path)), hint)
    return files


def match_files(root: Path, pattern: str) -> tuple[SourceFile, ...]:
    """Every file that a path, folder or glob names, sorted. Hidden ones count, as they do for DuckDB's globs."""
    return _find(root, pattern, lambda path: os.path.basename(path) in (".git", ".forerun", "__pycache__"))


def version(files: Sequence[SourceFile]) -> str:
    """A hash that changes whenever a file may have. A small source goes by its contents, so a touch is no change."""
    digest = hashlib.sha256()
    if len(files) > _MOST_HASHED_FILES or sum(file.size for file in files) > _MOST_HASHED_BYTES:
        digest.update(ascii([tuple(file) for file in files]).encode())
    else:
        for file in files:
            try:
                with open(file.path, "rb") as stream:
                    contents = stream.read(file.size + 1)
            except OSError:
                contents = ascii(tuple(file)).encode()
            digest.update(ascii((file.path, len(contents))).encode() + contents)
    return digest.hexdigest()[:20]


def _stem(name: str) -> str:
    return os.path.splitext(name[:-3] if name.lower().endswith(".gz") else name)[0]


def _is_hidden(name: str) -> bool:
    if name.startswith("_"):
        return "=" not in name
    return name.startswith((".", "~$")) or name.lower().endswith(_TEMPORARY)


def _is_no_data(path: str) -> bool:
    name = path.rpartition(os.sep)[2]
    if name == "_delta_log":
        hint = "its files include rows that were deleted: export the table to plain Parquet"
        raise ProjectError("this folder is a Delta table", Place(os.path.dirname(path)), hint)
    return _is_hidden(name)


def _is_note(path: str) -> bool:
    if file_format(path):
        return False
    name = os.path.basename(path).lower()
    return name.endswith(_NOTE_ENDINGS) or name in _NOTE_NAMES or name.removesuffix(".txt") in _NOTE_NAMES


def _find(root: Path, pattern: str, skip: Callable[[str], bool]) -> tuple[SourceFile, ...]:
    try:
        files = sorted({file for path in _expand(root, pattern, skip) for file in _walk(path, skip, ())})
    except OSError as error:
        raise ProjectError(f"cannot read this: {error.strerror}", Place(shown(root, error.filename))) from None
    _outwait_tick(files)
    return tuple(files)


def _expand(root: Path, pattern: str, skip: Callable[[str], bool]) -> Iterator[str]:
    """The files and folders that `pattern` names. What it spells out in full is never skipped."""
    pattern = os.path.expanduser(pattern)
    literal = os.path.abspath(root / pattern)
    if os.path.lexists(literal):
        yield literal
        return
    spelled = Path(pattern).parts
    base = os.path.abspath(root)
    for match in glob.iglob(pattern, root_dir=base, recursive=True, include_hidden=True):
        if not any(part and part not in spelled and skip(part) for part in match.split(os.sep)):
            yield os.path.normpath(os.path.join(base, match))


def _walk(path: str, skip: Callable[[str], bool], above: tuple[tuple[int, int], ...]) -> Iterator[SourceFile]:
    try:
        status = os.stat(path)
    except FileNotFoundError:
        if os.path.islink(path):
            raise
        return  # Renamed since its folder was read: the list is checked again before the commit.
    if stat.S_ISREG(status.st_mode):
        yield SourceFile(path, status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)
    elif stat.S_ISDIR(status.st_mode) and (folder := (status.st_dev, status.st_ino)) not in above:
        with os.scandir(path) as scan:
            children = [entry.path for entry in scan]
        above = (*above, folder)
        for child in children:
            if not skip(child):
                yield from _walk(child, skip, above)


def _outwait_tick(files: Sequence[SourceFile]) -> None:
    """Wait until the file system's clock has moved on from the newest write.

    A rewrite within one tick leaves the same timestamps. After the wait, a write has either happened before
    anything is read, or gets a later timestamp.
    """
    now = time.time_ns()
    recent = (at for file in files for at in (file.ctime_ns, file.mtime_ns) if -_TICK_NS < now - at < 2 * _SECOND_NS)
    if newest := max(recent, default=0):
        # Timestamps in whole seconds mean a file system that keeps nothing finer.
        coarse = all(file.ctime_ns % _SECOND_NS == 0 for file in files)
        time.sleep(max(0, newest + (2 * _SECOND_NS if coarse else _TICK_NS) - now) / _SECOND_NS)
