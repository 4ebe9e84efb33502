"""The values, calls and queries that prove the allowlists. An engine runs each one that it supports."""

import re

from forerun.engines.dialects.allowlist import GROUPS


def _whole(bits):
    return f"0; 1; -1; 2; 7; -7; 10; 100; -99; 5; {2 ** (bits - 2)}; {2 ** (bits - 1) - 1}; {-(2 ** (bits - 1))}"


_REAL = "0; -0.0; 0.5; -2.5; 1.5; 2.675; -0.7; 0.49999999999999994; {}; {}; inf; -inf; nan"
_MOMENTS = """1970-01-01 00:00:00; 1969-12-31 23:59:59.999999; 2024-02-29 12:30:58.5; 2021-01-03 01:02:03;
    2024-12-30 23:00:00; 2024-03-31 02:30:00; 2023-01-31 00:00:00.000001; 1582-10-10 10:10:10; 0001-01-01 00:00:00;
    9999-12-31 23:59:59.999999; 1900-03-01 06:00:00; 0044-03-15 (BC) 12:00:00; infinity"""
_BIG = "4" + "9" * 37
_LONG = "4" + "123456789" * 3 + ".5555555551"

# The table `t` has a row for each pair of positions `i` and `j`. A type's column `a` has its value at `i`, `b` at `j`.
# Position 0 is NULL.
VALUES = {
    "BOOLEAN": "true; false",
    "TINYINT": _whole(8),
    "SMALLINT": _whole(16),
    "INTEGER": _whole(32),
    "BIGINT": _whole(64),
    "HUGEINT": f"0; 1; -1; 2; 7; -7; 10; 100; -99; {2**53 + 1}; {2**63}; {_BIG}; -{_BIG}",
    "DECIMAL(9,2)": "0; 1; -1; 0.5; -0.5; 2.5; -2.55; 0.05; 0.01; -0.99; 127.5; 9999999.99; -9999999.99",
    "DECIMAL(38,10)": f"0; 1; -1; 0.5; -2.5; 0.0000000001; 1.2345678905; -7; 0.1; 3; 12; {_LONG}; -{_LONG}",
    "FLOAT": _REAL.format("16777216", "3e38"),
    "DOUBLE": _REAL.format("9223372036854775808", "1e300"),
    "VARCHAR": "; a; A; B; ab a; Straße; ǅİΣ𐐀é; \u00a0 \ta\u3000 ; a%_!\\b; 😀b; \uff5e; it's ${x}\n; e\u0301",
    "DATE": re.sub(r" [\d:.]{8,}(?=;)", "", _MOMENTS),
    "TIME": "00:00:00; 23:59:59.999999; 12:30:00.5",
    "TIMESTAMP": _MOMENTS,
    "TIMESTAMPTZ": _MOMENTS,
    "UUID": "; ".join(f"{digit * 8}-0000-0000-0000-00000000000{digit}" for digit in "07f8"),
    "BLOB": r"; a; \x00; \xFF; a\x00; \x7F\x80",
}
POSITIONS = 14


def column(type, side):
    return re.sub(r"\W+", "_", type.lower()).strip("_") + "_" + side


def values(type):
    return [None, *re.split(r";\n? {1,4}" if "TIME" in type or type == "DATE" else "; ", VALUES[type])]


def _types(words):
    wanted = {family for word in words.split() for family in GROUPS.get(word, (word,))}
    return [type for type in VALUES if "any" in wanted or type in wanted or type.partition("(")[0] in wanted]


def _expand(table):
    """Each call with each name in place of `@`, and each type's columns in place of `a` and `b`.

    A `~` joins the words of a name.
    """
    for template, names, words in table:
        for name in names.split() or [""]:
            call = template.replace("@", name.replace("~", " ") if name[:1].isalpha() else name)
            for type in _types(words):
                yield re.sub(r"'[^']*'|\b([ab])\b", lambda m, type=type: column(type, m[1]) if m[1] else m[0], call)


# A call is tried on the rows for which DuckDB does not raise. `ONLY` leaves out more, for which an engine may.
_NOT_HUGE = "ONLY i != 10 AND j != 10"
_FINITE = "ONLY i < 13 AND j < 13"

SCALARS = list(
    _expand(
        [
            ("a @ b", "= != < <= > >= is~distinct~from is~not~distinct~from", "any"),
            ("a @", "is~null is~not~null", "any"),
            ("a IN (b, NULL)", "", "any"),
            ("@(a, b)", "coalesce least greatest", "any"),
            ("CASE WHEN boolean_b THEN a WHEN j > 6 THEN b END", "", "any"),
            ("CASE WHEN i > 99 THEN error('it''s 100%') ELSE a END", "", "INTEGER DATE VARCHAR"),
            ("a @ b", "and or", "BOOLEAN"),
            ("NOT a", "", "BOOLEAN"),
            ("a IN (0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11)", "", "INTEGER DECIMAL DOUBLE"),
            ("a @ ('a', 'B', 'STRASSE', 'é')", "in not~in", "VARCHAR"),
            (r"coalesce(a, '\x00\xFF\x5C')", "", "BLOB"),
            ("a @ '2024-02-29 12:30:58.5'", "= <", "TIMESTAMP TIMESTAMPTZ"),
            ("a @ 'a'", "= < >", "VARCHAR"),
            ("a < decimal_9_2_b", "", "INTEGER BIGINT DOUBLE"),
            ("a <= DATE '2024-5-29' - INTERVAL 90 DAY", "", "DATE"),
            ("a % b", "", "exact"),
            ("a @ b", "+ -", "integer HUGEINT DECIMAL(9,2)"),
            ("a @ b ONLY i < 12 AND j < 12", "+ -", "DECIMAL(38,10)"),
            ("decimal_9_2_a * b ONLY j < 11", "", "HUGEINT"),
            ("a * b", "", "integer DECIMAL(9,2)"),
            ("a * b ONLY i < 12 AND j < 12", "", "HUGEINT DECIMAL(38,10)"),
            ("a @ decimal_9_2_b ONLY i < 11", "+ * %", "INTEGER HUGEINT DECIMAL(38,10)"),
            ("a * 0.0001000000 ONLY i < 12", "", "DECIMAL"),
            (f"a @ b {_NOT_HUGE}", "+ - * /", "real"),
            ("a / b ONLY i < 12", "", "INTEGER DECIMAL"),
            ("a / @", "7.0 0", "DOUBLE"),
            ("a @ b", "// & |", "integer"),
            ("@(a)", "- abs", "integer HUGEINT DECIMAL(9,2) real"),
            ("@(a) ONLY i < 12", "- abs", "DECIMAL(38,10)"),
            ("sign(a)", "", "integer DOUBLE"),
            ("@(a)", "round floor ceil ceiling trunc", "DECIMAL DOUBLE"),
            ("round(a, @)", "0 1 2 5 11", "DECIMAL DOUBLE"),
            ("@(a)", "sqrt ln log log10 exp", "DOUBLE"),
            ("exp(a * 100)", "", "SMALLINT"),
            ("@(a, 3) ONLY i != 10", "pow power", "DOUBLE"),
            ("a @ 2 ONLY i != 10", "** ^", "DOUBLE"),
            ("@(a)", "isnan isinf isfinite", "real"),
            ("CAST(a AS @)", "SMALLINT INTEGER BIGINT DOUBLE", "BOOLEAN exact real"),
            ("CAST(a AS @)", "BOOLEAN HUGEINT FLOAT DECIMAL(12,1) VARCHAR", "exact"),
            ("CAST(a AS @)", "TINYINT VARCHAR", "BOOLEAN UUID"),
            ("a @ b", "|| ^@ ~~ !~~", "VARCHAR"),
            ("a LIKE '@'", r"a% %b %a% _b __ a%_!\b %\% 😀%b %_ a%a", "VARCHAR"),
            ("a @ '%A%'", "~~* !~~*", "VARCHAR"),
            ("a ILIKE '_i%'", "", "VARCHAR"),
            ("@(a)", "length len char_length strlen lower lcase upper ucase trim ltrim rtrim md5", "VARCHAR"),
            ("@(a, b)", "trim ltrim rtrim concat instr strpos contains starts_with prefix ends_with suffix", "VARCHAR"),
            ("position(b IN a)", "", "VARCHAR"),
            ("@(a, b, 'ö')", "replace concat_ws concat", "VARCHAR"),
            ("@(a, 2)", "substring substr left right", "VARCHAR"),
            ("@(a, 0)", "left right", "VARCHAR"),
            ("@(a, 2, 3)", "substring substr", "VARCHAR"),
            ("@(a, 4, '😀é')", "lpad rpad", "VARCHAR"),
            ("CAST(a AS @)", "DATE TIMESTAMP TIMESTAMPTZ", "moment"),
            ("CAST(a AS VARCHAR) ONLY i < 12", "", "DATE"),
            ("strftime(a, '%d/%m/%Y é %H:%M:%S') ONLY i < 12", "", "moment"),
            ("a @ INTERVAL '13 months -2 days 1 hour 0.000001 seconds'", "+ -", "DATE TIMESTAMP"),
            ("INTERVAL 1 MONTH + a", "", "DATE TIMESTAMP"),
            ("a @ integer_b ONLY j < 11", "+ -", "DATE"),
            (f"a - b {_FINITE}", "", "DATE"),
            (f"date_diff('@', a, b) {_FINITE}", "day month year", "DATE TIMESTAMP"),
            ("datediff('month', a, b)", "", "DATE"),
            ("@(a)", "year isoyear quarter month week weekofyear day dayofmonth dayofweek weekday isodow", "moment"),
            ("@(a)", "dayofyear hour minute second", "moment"),
            ("date_trunc('@', a)", "year quarter month week day hour minute second", "moment"),
            ("datetrunc('month', a)", "", "DATE"),
        ]
    )
)

CONSTANTS = [
    *(
        f"CAST({'NULL' if text is None else repr(text)} AS {type})"
        for type in VALUES.keys() - {"VARCHAR", "BLOB"}
        for text in values(type)[:1] + values(type)[-5:]
    ),
    *(r"'\x00\xFF'::BLOB", r"'it''s \ ${x} $1 {0} %s -- é😀'", "'a' || chr(10) || chr(0)", "-0.0::DOUBLE", "5e-324"),
    *(
        "' 1.5 '::INTEGER",
        "'t'::BOOLEAN",
        "'1.005'::DECIMAL(3,2)",
        "0.5::DECIMAL(2,2)",
        "0.1::FLOAT",
        "'2024-1-5'::DATE",
    ),
    *("DATE '1998-12-01' - INTERVAL 90 DAY", "TIMESTAMPTZ '2024-06-01 12:00:00+02'", "upper('ß')", "7 / 2", "1 / 0"),
]
CONSTANTS.sort()

# Over the first value of a type, the first two, and so on.
MEASURES = list(
    _expand(
        [
            ("count(*)", "", "BOOLEAN"),
            ("count(@ b)", "ALL DISTINCT", "any"),
            ("@(b)", "min max", "any"),
            ("@(b)", "sum avg", "exact DOUBLE"),
            ("@(DISTINCT b)", "sum mean", "INTEGER BIGINT DECIMAL(9,2)"),
            ("@ FILTER (boolean_b)", "count(*) sum(b) avg(b) min(b) count(DISTINCT~b)", "INTEGER"),
            ("@(b)", "sum bool_and bool_or", "BOOLEAN"),
            ("count_if(b AND j > 2)", "", "BOOLEAN"),
            ("countif(NOT b)", "", "BOOLEAN"),
            ("@(b)", "bit_and bit_or median", "integer"),
            ("@(b) FILTER (j < 10)", "stddev stddev_pop variance var_pop", "DOUBLE"),
            ("@(b) FILTER (j < 9)", "stddev_samp var_samp", "DOUBLE"),
            ("@(b) FILTER (j = 11)", "stddev var_pop", "DOUBLE"),
            ("@(b) FILTER (j IN (1, 11))", "stddev var_pop", "DOUBLE"),
        ]
    )
)

_BY_ID = "PARTITION BY i % 2 ORDER BY id"
WINDOWS = list(
    _expand(
        [
            ("@() OVER (PARTITION BY boolean_a ORDER BY b DESC)", "rank dense_rank percent_rank cume_dist", "VARCHAR"),
            (f"@ OVER ({_BY_ID})", "row_number() ntile(5) lead(b) lag(b,2,7) lead(b,3,-1)", "INTEGER"),
            (f"@ OVER ({_BY_ID} ROWS BETWEEN 2 PRECEDING AND 1 FOLLOWING)", "first_value(b) nth_value(b,2)", "any"),
            (f"@(b) OVER ({_BY_ID})", "lag last_value", "any"),
            (f"@(b IGNORE NULLS) OVER ({_BY_ID})", "first_value last_value lag lead", "INTEGER"),
            (f"@(b) OVER ({_BY_ID} ROWS BETWEEN 1 FOLLOWING AND 3 FOLLOWING)", "sum avg count min", "BIGINT DOUBLE"),
            (f"@(b) FILTER (j < 9) OVER ({_BY_ID} ROWS 2 PRECEDING)", "sum avg stddev max", "DECIMAL(9,2)"),
            ("count(*) OVER (PARTITION BY a ORDER BY b NULLS FIRST)", "", "VARCHAR DOUBLE BOOLEAN BLOB UUID"),
            ("count(*) FILTER (b) OVER (PARTITION BY i)", "", "BOOLEAN"),
            ("@(b) OVER ()", "min max count", "VARCHAR"),
            ("sum(j) OVER (PARTITION BY 1 ORDER BY nullif(i, 3) @)", "RANGE~2~PRECEDING GROUPS~1~PRECEDING", "BOOLEAN"),
            ("sum(j) OVER (ORDER BY i DESC RANGE BETWEEN 0 PRECEDING AND 3 FOLLOWING)", "", "BOOLEAN"),
            ("sum(j) OVER (ORDER BY i RANGE BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING)", "", "BOOLEAN"),
            ("sum(j) OVER (ORDER BY i RANGE 1 PRECEDING EXCLUDE @)", "TIES GROUP CURRENT~ROW", "BOOLEAN"),
        ]
    )
)

# `u` has the first values of some types, twice. `v` has some of those and some others.
_SIDES = """WITH
    u AS (SELECT i, j, integer_a AS n, varchar_a AS s, double_a AS x FROM t WHERE j < 2 AND i < 7),
    v AS (SELECT i, j, integer_b AS n, varchar_b AS s, double_b AS x FROM t WHERE i = 1 AND j % 2 = 0)"""
OPERATORS = {
    "scan": 'SELECT "odd ""name"" `x`.é; --" FROM t',
    "values": "FROM (VALUES (1, 'b'), (NULL, 'B'), (3, 'a')) AS r(n, s) ORDER BY s",
    "no table": "SELECT 1 + 1, count(*)",
    "no rows": "SELECT count(*), max(n) FROM u WHERE false",
    "guarded filter": "SELECT id FROM t WHERE j < 9 AND integer_b != 0 AND 100 // integer_b > 1",
    "guarded by a join": "SELECT * FROM (SELECT u.n FROM u JOIN v ON u.i = v.j AND v.j > 1) WHERE 100 // n > 1",
    "guarded value": "FROM (SELECT 100 // n AS q FROM (FROM u WHERE i > 1 LIMIT 99)) WHERE q > 1",
    "join on text": "FROM u JOIN v ON u.s = v.s",
    "join on doubles": "FROM u JOIN v ON u.x = v.x",
    "join on an inequality": "FROM u, v WHERE u.s < v.s",
    "join on NULLs": "FROM u JOIN v ON u.s IS NOT DISTINCT FROM v.s AND u.x IS NOT DISTINCT FROM v.x",
    "left join": "FROM u LEFT JOIN (SELECT *, 1 AS one FROM v) v ON u.n = v.n AND u.j = 0",
    "full join": "FROM u FULL JOIN v ON u.s IS NOT DISTINCT FROM v.s AND u.j < v.j",
    "full join in a join": "FROM v AS w, (FROM u FULL JOIN v ON u.n = v.n) WHERE w.j < 4",
    "semi join": "FROM u SEMI JOIN v ON u.s = v.s LEFT JOIN v AS w ON u.i = w.j",
    "anti join": "FROM u ANTI JOIN v ON u.x = v.x AND u.j < v.j",
    "exists": "SELECT *, EXISTS (FROM v WHERE v.s = u.s), EXISTS (FROM v WHERE j > 99) FROM u",
    "in": "SELECT *, s IN (SELECT s FROM v), n IN (SELECT n FROM v WHERE j > 0) FROM u",
    "in nothing": "SELECT n, n IN (SELECT n FROM v WHERE j < 0) FROM u",
    "correlated not in": "FROM u WHERE n NOT IN (SELECT n FROM v WHERE v.j % 4 = u.i % 4)",
    "any and all": "SELECT *, s < ANY (SELECT s FROM v), n >= ALL (SELECT n FROM v WHERE j > 0), "
    "n != ANY (SELECT n FROM v WHERE j = 2) FROM u",
    "correlated value": "SELECT *, (SELECT x FROM v WHERE v.s = u.s), (SELECT count(*) FROM v WHERE v.n = u.n) FROM u",
    "groups": "SELECT s, x = 0, 1 AS k, grouping(s), count(*) FROM u GROUP BY s, x = 0, k",
    "groups of doubles": "SELECT count(*) FROM t GROUP BY double_a",
    "one group": "SELECT 1 FROM u HAVING true",
    "grouping sets": "SELECT s, j, grouping(s, j), sum(i), count(DISTINCT n) FROM u GROUP BY CUBE (s, j)",
    "repeated sets": "SELECT j, j + 0, 'k' AS k, count(*) FROM u GROUP BY GROUPING SETS ((j), (j), (j + 0, k))",
    "grouping sets of no rows": "SELECT s, grouping(s), count(*), sum(n) FROM u WHERE j > 99 GROUP BY ROLLUP (s)",
    **{
        kind: f"SELECT s, x + 0 FROM u {kind} SELECT s, x + 0 FROM v"
        for kind in ("union all", "union", "except", "except all", "intersect", "intersect all")
    },
    "set of zeros": "SELECT count(*) FROM (SELECT x FROM u WHERE i = 1 INTERSECT ALL SELECT x FROM v)",
    "limit": "SELECT s FROM u ORDER BY s DESC NULLS FIRST, i LIMIT 5 OFFSET 1",
    "offset": "SELECT n FROM u ORDER BY x, i, j OFFSET 3",
    "limit with no order": "SELECT count(*) FROM (FROM u LIMIT 3)",
}
OPERATORS = {name: f"{_SIDES} {sql}" for name, sql in OPERATORS.items()}

SUBQUERIES = list(_expand([("(SELECT b FROM t WHERE id = 2)", "", "BOOLEAN INTEGER DECIMAL DOUBLE VARCHAR DATE UUID")]))

RAISING = [
    "SELECT (SELECT i FROM t)",
    "SELECT (SELECT r.j FROM t AS r WHERE r.i = t.i) FROM t",
    "SELECT sum(hugeint_a) FROM t WHERE i = 12",
    "SELECT integer_a + 1 FROM t",
    "SELECT abs(bigint_a) FROM t",
    "SELECT bigint_a // -1 FROM t",
    "SELECT 1 % integer_a FROM t",
    "SELECT hugeint_a * 9 FROM t",
    "SELECT decimal_38_10_a * 9 FROM t",
    "SELECT double_a::BIGINT FROM t WHERE i = 9",
    "SELECT decimal_9_2_a::SMALLINT FROM t",
    "SELECT date_a + 2147483647 FROM t WHERE i = 3",
]
