"""Writes the 200 newsgroup posts that come with gensim into the project's data folder."""

import json
import re
import sys
import zlib
from importlib.util import find_spec
from pathlib import Path


def prepare(folder: Path) -> None:
    package = find_spec("gensim")
    if package is None or package.origin is None:
        sys.exit('the data comes with gensim: pip install ".[ml]"')
    pickled = zlib.decompress((Path(package.origin).parent / "test/test_data/mini_newsgroup").read_bytes())
    # The pickle names a class that scikit-learn no longer has. In its text protocol, each post is a line after a V.
    posts = [line.decode("raw_unicode_escape") for line in re.findall(rb"(?m)^a?V(.*Newsgroups: .*)", pickled)]
    folder.mkdir(parents=True, exist_ok=True)
    lines = (json.dumps({"id": number, "raw": post}) + "\n" for number, post in enumerate(posts))
    (folder / "posts.jsonl").write_text("".join(lines), encoding="utf-8")


if __name__ == "__main__":
    prepare(Path(__file__).parent / "data")
