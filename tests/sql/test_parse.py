import pytest

from forerun.engines.duckdb import connect
from forerun.errors import ProjectError
from forerun.sql.parse import parse_macros, parse_step

CONNECTION = connect()


def parsed(sql):
    return parse_step(CONNECTION, "step.sql", sql)


@pytest.mark.parametrize(
    ("sql", "tables"),
    [
        ("from a join main.b using (k) where k in (from c)", ["a", "b", "c"]),
        ("with a as (from a), b as (from a) from b, main.b", ["a", "b"]),
        ("with recursive r as (from a union from r) from r", ["a"]),
        ("from (with a as (select 1) from a), a", ["a"]),
        ("select extract(year from day), 'from x' from a -- from y", ["a"]),
        ('from "Two ""Words"""', ['Two "Words"']),
        ("summarize a", ["a"]),
        ("pivot a on k using sum(v)", ["a"]),
        ("pivot (select extract(year from day) as y, k from a, main.b) on y", ["a", "b"]),
        ("with a (k) as not materialized (from a) pivot a on k", ["a"]),
        ("pivot (from a where k > $least) on k", ["a"]),
        ("select k, update from (pivot a on k)", ["a"]),
    ],
)
def test_tables_are_found_and_ctes_are_not(sql, tables):
    assert [mention.name for mention in parsed(sql).tables] == tables


def test_places_count_characters():
    references = parsed("select 'é€', $größe from t")
    assert [(m.name, m.offset, m.width) for m in (*references.params, *references.tables)] == [
        ("größe", 13, 6),
        ("t", 25, 1),
    ]


@pytest.mark.parametrize(
    ("sql", "files"),
    [
        ("from 'a b.CSV.gz', x.parquet", {"a b.CSV.gz", "x.parquet"}),
        ("from read_parquet(['a/*', $more], union_by_name = true)", {"a/*", "$more"}),
        ("pivot read_csv('a.txt') on k", {"a.txt"}),
    ],
)
def test_files_are_found(sql, files):
    references = parsed(sql)
    assert (set(references.files), references.tables, references.unversioned) == (files, (), "")


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("-- nothing\n;", "the step is empty"),
        ("select 1;\nselect 2", "second statement\n  step.sql:2:1"),
        ("create table t as pivot a on k", "not a SELECT"),
        ("with p as (pivot a on k) insert into t from p", "not a SELECT"),
        ("with gone as (delete from t returning *) from gone", "not a SELECT"),
        ("pragma version", "not a SELECT"),
        ("explain select 1", "not a SELECT"),
        ("create macro m() as 1", "Macros go in macros/"),
        ("select 'open", "step.sql:1:8"),
    ],
)
def test_anything_but_one_select_is_refused(sql, message):
    with pytest.raises(ProjectError, match=message):
        parsed(sql)


def test_macros_are_made_temporary_and_tell_what_they_name():
    text = 'CREATE FUNCTION "A b"(x) AS f(x); -- one\ncreate temp macro main.t() as table from orders;'
    first, second = parse_macros(CONNECTION, "m.sql", text)
    assert (first.name, first.statement) == ("A b", 'CREATE OR REPLACE TEMP MACRO "A b"(x) AS f(x)')
    assert "f" in first.references.functions
    assert (second.name, [mention.name for mention in second.references.tables]) == ("t", ["orders"])
