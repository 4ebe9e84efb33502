"""Searching texts and weighing their words, in SQL."""

from __future__ import annotations

from collections.abc import Sequence

from forerun.api.operators import step
from forerun.api.session import mistake
from forerun.api.table import Table, sql
from forerun.library import arguments
from forerun.library.features import finished
from forerun.library.metadata import INTO, TEXT, described
from forerun.sql import quoting

_SUBLINEAR = "count a term that occurs n times as 1 + ln(n)"


def text_column(table: Table, name: str, value: object) -> str:
    """SQL for the column as plain text."""
    return arguments.typed(table, name, value, "text", "VARCHAR", "ENUM", "JSON") + "::VARCHAR"


def words(text: str) -> str:
    """SQL for the list of a text's words as scikit-learn finds them: two or more letters or digits, in lower case."""
    return rf"regexp_extract_all(lower({text}), '[\pL\pN_]{{2,}}')"


def _check_syntax(pattern: str) -> None:
    """Arrow has RE2 too. DuckDB would object only once it runs."""
    import pyarrow as pa
    import pyarrow.compute as pc

    try:
        pc.match_substring_regex(pa.nulls(1, pa.string()), pattern)
    except pa.ArrowInvalid as error:
        cause = str(error).removeprefix("Invalid regular expression: ")
        raise mistake(f"pattern is not a regular expression: {cause}", "to find plain text, set fixed") from None


@step(
    category="restrictive",
    meta=described(
        "a search by regular expression",
        {"rows": "any table"},
        {"grep": "the rows that match"},
        pattern="a regular expression in RE2's syntax, found anywhere in the text",
        columns="where to look; by default in every column of text",
        ignore_case="whether capitals match small letters",
        fixed="take the pattern as plain text",
        invert="keep the other rows",
    ),
)
def grep(
    rows: Table,
    pattern: str,
    columns: Sequence[str] | None = None,
    ignore_case: bool = False,
    fixed: bool = False,
    invert: bool = False,
) -> Table:
    """Keeps the rows in which a pattern is found.

    NULL matches nothing, so `invert` keeps it.

    ```python
    fr.library.grep(posts, "orbit|launch", columns=["text"], ignore_case=True)
    ```
    """
    if columns is None and not (columns := [name for name, type in rows.schema.items() if type == "VARCHAR"]):
        raise mistake("grep finds no column of text", f"there are: {', '.join(rows.columns)}")
    options = "ci"[arguments.flag("ignore_case", ignore_case)] + "l" * arguments.flag("fixed", fixed)
    sought = quoting.string(arguments.string("pattern", pattern))
    if not fixed:
        _check_syntax(pattern)
    texts = [text_column(rows, "columns", name) for name in arguments.names(rows, "columns", columns)]
    found = " OR ".join(f"regexp_matches({text}, {sought}, '{options}')" for text in texts)
    return rows.filter(f"NOT coalesce({found}, false)" if arguments.flag("invert", invert) else found)


def _counted(texts: Table) -> Table:
    """From `document` and `text`: how often each term occurs in each document."""
    return texts.select("document", term=f"unnest({words('text')})").group_by("document", "term").agg(times="count(*)")


def _weighed(counts: Table, terms: Table, sublinear: bool) -> Table:
    """Each document's weights have length 1."""
    frequency = "(1 + ln(times))" if arguments.flag("sublinear", sublinear) else "times"
    raw = counts.join(terms.select("term", "idf"), "term").select("document", "term", raw=f"{frequency} * idf")
    return raw.select("document", "term", weight="raw / sqrt(sum(raw * raw) OVER (PARTITION BY document))")


@step(
    outputs=["weights", "terms"],
    category="blocking",
    meta=described(
        "TF-IDF with a smoothed IDF, scaled to length 1",
        {"documents": "a key and a text"},
        {"weights": "the key, term and weight", "terms": "term, the number of documents that have it, and idf"},
        text=TEXT,
        key="the column that names a document; rows that share it are one document",
        min_documents="leave out the terms that fewer documents have",
        sublinear=_SUBLINEAR,
    ),
)
def tfidf(
    documents: Table, text: str = "text", key: str = "id", min_documents: int = 1, sublinear: bool = False
) -> tuple[Table, Table]:
    """Weighs each term of each document by TF-IDF.

    The weights are those of scikit-learn's `TfidfVectorizer`. A NULL text is an empty document.

    ```python
    weights, terms = fr.library.tfidf(posts, text="body", min_documents=2)
    ```
    """
    key = documents.column(arguments.string("key", key))
    arguments.distinct([key], "term", "weight")
    texts = documents.select(document=key, text=text_column(documents, "text", text))
    counts, total = _counted(texts), texts.select("document").distinct().agg(total="count(*)")
    terms = (
        counts.group_by("term")
        .agg(documents="count(*)")
        .filter(f"documents >= {arguments.whole('min_documents', min_documents)}")
        .join(total, how="cross")
        .select("term", "documents", idf="ln((1 + total) / (1 + documents)) + 1")
    )
    return _weighed(counts, terms, sublinear).rename({"document": key}), terms


@step(
    category="non-blocking",
    meta=described(
        "TF-IDF with a given IDF, scaled to length 1",
        {"documents": "any table with a text", "terms": "the second output of tfidf"},
        {"tfidf_vectorize": "the rows, with a MAP from term to weight"},
        text=TEXT,
        sublinear=_SUBLINEAR,
        into=INTO,
    ),
)
def tfidf_vectorize(
    documents: Table, terms: Table, text: str = "text", sublinear: bool = False, into: str = "vector"
) -> Table:
    """Gives each row its TF-IDF weights over known terms, as features.

    A text with no known term has an empty map, and NULL has NULL.

    ```python
    fr.library.tfidf_vectorize(new_posts, terms, text="body")
    ```
    """
    arguments.made_by("the second output of tfidf", terms, "terms", "term", "idf")
    own = text_column(documents, "text", text)
    texts = documents.select(text=own).distinct().with_columns(document="text")
    vectors = (
        _weighed(_counted(texts), terms, sublinear)
        .group_by('document AS "forerun text"')
        .agg('map(list(term ORDER BY term), list(weight ORDER BY term)) AS "forerun vector"')
    )
    working = sql(f'FROM d LEFT JOIN v ON d.{own} = v."forerun text"', d=documents, v=vectors)
    vector = f'CASE WHEN {own} IS NOT NULL THEN coalesce("forerun vector", MAP {{}}) END'
    return finished(working, documents, **{arguments.new_column(into): vector})
