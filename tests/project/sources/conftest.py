import gzip

import pytest

from forerun.engines.duckdb import connect
from forerun.errors import ProjectError
from forerun.project.sources.listing import list_files
from forerun.project.sources.load import load
from forerun.project.sources.spec import SourceSpec
from forerun.sql import quoting


class Source:
    """The source `t` of a scratch project: every file under data/t."""

    def __init__(self, root):
        self.root, self.folder, self.cache = root, root / "data" / "t", root / ".forerun" / "sources"
        self.connection = connect()
        self.connection.execute("SET TimeZone = 'UTC'")

    def path(self, name):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def write(self, name, contents):
        data = contents.encode() if isinstance(contents, str) else contents
        self.path(name).write_bytes(gzip.compress(data) if name.lower().endswith(".gz") else data)
        return self

    def parquet(self, name, query, options=""):
        self.connection.execute(f"COPY ({query}) TO {quoting.string(str(self.path(name)))} (FORMAT parquet{options})")
        return self

    def load(self, **options):
        files = list_files(self.root, "t", "data/t")
        data = load(self.connection, self.root, "t", SourceSpec(**options), files, self.cache)
        assert tuple(row[:2] for row in self.sql(f"DESCRIBE {data.select()}")) == data.columns
        assert self.sql(f"SELECT count(*) FROM ({data.select()})") == [(data.rows,)]
        return data

    def sql(self, query):
        return self.connection.execute(query).fetchall()

    def table(self, **options):
        """Each column's type, and its values as DuckDB prints them."""
        data = self.load(**options)
        rows = self.sql(f"SELECT COLUMNS(*)::VARCHAR FROM ({data.select()})")
        return {name: (type_, [row[at] for row in rows]) for at, (name, type_) in enumerate(data.columns)}

    def refusal(self, **options):
        with pytest.raises(ProjectError) as caught:
            self.load(**options)
        return str(caught.value)


@pytest.fixture
def source(tmp_path):
    source = Source(tmp_path)
    yield source
    source.connection.close()
