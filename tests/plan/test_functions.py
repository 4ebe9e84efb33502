"""Every function that a plan may hold comes back from it as SQL with the same values and types."""

import duckdb
import pytest
from oracle import assert_same, contents

from forerun.plan import functions
from forerun.plan.nodes import Scan
from forerun.sql.binder import Binder, Text
from forerun.sql.generate import generate

TABLE = """
    CREATE TABLE t AS SELECT id, g, i, j, x, d::DECIMAL(9, 2) AS d, s, b, ts::TIMESTAMP AS moment, l,
        {'a': i, 'b': s} AS r, '{"a": [' || i || ', 2]}' AS doc, strftime(ts::TIMESTAMP, '%d/%m/%Y') AS written
    FROM (VALUES
        (1, 1, 7, 2, 0.5::DOUBLE, 2.55, ' Élan, a_b', true, '2024-02-29 23:59:58.123456', [1, 2]),
        (2, 1, -3, 5, 0.25, -1.5, 'banana', false, '1999-01-03 00:00:00', [NULL, 7]),
        (3, 1, 12, 1, 0.75, 10, 'a%', true, '2021-12-31 12:30:00', [3]),
        (4, 1, 7, 3, 0.125, 0.05, '', false, '1969-07-20 20:17:40', []),
        (5, 1, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL),
        (6, 2, NULL, 4, NULL, NULL, NULL, NULL, NULL, NULL)
    ) AS v(id, g, i, j, x, d, s, b, ts, l)"""

# Each call, with the names that take the place of `@` in it. A `~` joins the words of one name.
SCALARS = {
    "i @ j, d @ x, s @ 'banana'": "= != < > <= >= is~distinct~from is~not~distinct~from",
    "i @ j, d @ j, d @ d, x @ d": "+ - * / // %",
    "i @ j": "** ^ & | >>",
    "j @ j": "<<",
    "@ i": "~ -",
    "b @ i > 0": "and or",
    "@ b": "not",
    "s @": "is~null is~not~null",
    "i @ (7, j, NULL)": "in",
    "@ WHEN b THEN i WHEN j > 3 THEN d END": "case",
    "@(d AS INTEGER), @(moment AS DATE)": "cast try_cast",
    "@(s::INTEGER)": "try",
    "s @ '%a_'": "~~ !~~ ~~* !~~* ~~~ ^@ ||",
    "doc @ '$.a[0]'": "->>",
    "@(moment), @(moment::DATE)": " ".join(sorted(functions.DAY_PARTS))
    + " hour minute second millisecond microsecond epoch last_day epoch_ms epoch_us epoch_ns julian nanosecond",
    "@(s)": """lower upper lcase ucase length len char_length strlen trim ltrim rtrim reverse md5 sha1 sha256
        strip_accents ascii unicode hash hex md5_number bit_length ord url_encode url_decode nfc_normalize
        regexp_escape""",
    "@(('x' || id)::BLOB)": "base64 octet_length",
    "@('a' || id, 'a1')": "jaccard hamming damerau_levenshtein editdist3 jaro_similarity",
    "@(j, 2)": "to_base",
    "@(j)": "factorial",
    "@(to_hours(i * 9)), to_hours(j * 8) >= INTERVAL 1 DAY, mod(d, j), mod(i, j)": "normalized_interval",
    "@(s, 'a')": """starts_with ends_with prefix suffix instr strpos contains regexp_matches regexp_full_match
        regexp_extract regexp_extract_all regexp_split_to_array levenshtein jaro_winkler_similarity string_split
        str_split string_to_array split concat string_split_regex str_split_regex""",
    "@('a' IN s)": "position",
    "@(s, 'a', 'o')": "replace translate regexp_replace concat_ws",
    "@(s, 'a$%', '$')": "like_escape not_like_escape ilike_escape not_ilike_escape",
    "@(s, j)": "substring substr left right repeat",
    "@(s, 8, '.')": "lpad rpad",
    "@(s, 'a', j)": "split_part",
    "@(x)": "isnan isinf isfinite sqrt cbrt exp ln log log2 log10 sin cos tan asin acos atan degrees radians even",
    "@(x), @(j)": "sinh cosh tanh cot gamma lgamma signbit",
    "@(x), @(d), @(i)": "sign floor ceil ceiling abs round trunc",
    "@(d, 1), @(x, 1)": "round trunc",
    "@(i, j)": "xor pow power atan2 gcd lcm least greatest coalesce list_value",
    "@(j + 64)": """chr to_timestamp to_years to_quarters to_months to_weeks to_days to_hours to_minutes to_seconds
        to_milliseconds to_microseconds""",
    "@('month', moment)": "date_trunc datetrunc date_part datepart",
    "@('week', moment, TIMESTAMP '2020-01-01')": "date_diff datediff date_sub datesub",
    "@(moment, '%A %H')": "strftime",
    "@(written, '%d/%m/%Y')": "strptime try_strptime",
    "@(INTERVAL 15 MINUTE, moment)": "time_bucket",
    "@('Europe/Rome', moment)": "timezone",
    "@(j, j, j)": "make_date make_time",
    "@(2020, j, j, j, j, x)": "make_timestamp",
    "@([id, 1], [2, g]), @(CASE WHEN b THEN [1.5] END, [2])": "list_distance list_dot_product",
    "@() * x": "pi",
    '@(a := i, "b c" := s)': "struct_pack",
    "@(r, 'b')": "struct_extract",
    "CASE WHEN i > 99 THEN @(s) ELSE i END": "error",
    "@('{} %s', s)": "format printf",
    "@(l, j)": "list_contains array_extract list_extract list_position list_element list_has array_has array_contains",
    "@(l), @([i, j, NULL], 'DESC', 'NULLS FIRST')": "list_sort array_sort",
    "@(l, 'sum'), @([d, d], 'avg'), array_to_string([s, s], ';')": "list_aggr list_aggregate",
    "@([l, [i]])": "flatten",
    "@(j), @(i, j, -2), @(moment::DATE, moment::DATE + 2, INTERVAL 1 DAY)": "generate_series range",
    "@(l, 1, j)": "array_slice list_slice",
    "@(l)": "array_length list_distinct list_unique list_reverse_sort",
    "@(l, [i])": "list_concat list_has_any list_has_all list_intersect",
    "@(doc, '$.a')": """json_extract json_extract_string json_array_length json_extract_path json_extract_path_text
        json_value json_type json_exists""",
    "@(doc)": "json_valid json_keys",
}
AGGREGATES = {
    "@()": "count_star",
    "@(i), @(d), @(x), @(DISTINCT i), @(i) FILTER (b)": "count min max sum avg mean median",
    "@(b)": "count_if countif bool_and bool_or",
    "@(i)": """bit_and bit_or bit_xor mad approx_count_distinct stddev stddev_samp stddev_pop variance var_samp var_pop
        skewness kurtosis kurtosis_pop kahan_sum sem product entropy fsum favg mode""",
    "@(d, 0.3), @(i, [0.25, 0.75])": "quantile quantile_cont quantile_disc",
    "@(x, j)": """corr covar_pop covar_samp regr_slope regr_intercept regr_r2 regr_count regr_avgx regr_avgy regr_sxx
        regr_sxy regr_syy""",
    "@(s ORDER BY id DESC)": "first last any_value arbitrary list array_agg",
    "@(s, '; ' ORDER BY j NULLS FIRST)": "string_agg group_concat listagg",
    "@(s, j)": "arg_min arg_max argmin argmax min_by max_by arg_min_null arg_max_null",
}
WINDOWS = {
    "@() OVER (PARTITION BY g ORDER BY i)": "rank dense_rank percent_rank cume_dist",
    "@() OVER (ORDER BY id DESC)": "row_number",
    "@(2) OVER (ORDER BY id)": "ntile",
    "@(i) OVER (ORDER BY id), @(i, 2, -1) OVER (ORDER BY id DESC)": "lead lag",
    "@(i IGNORE NULLS) OVER (ORDER BY id ROWS BETWEEN 1 PRECEDING AND 1 FOLLOWING)": "first_value last_value",
    "@(i, 2) OVER (ORDER BY id)": "nth_value",
}


def queries(calls, query):
    pairs = (
        (name.replace("~", " ") if name[0].isalpha() else name, call) for call in calls for name in calls[call].split()
    )
    return [(name, query.format(call.replace("@", name))) for name, call in pairs]


SCALAR_QUERIES = queries(SCALARS, "SELECT id, {} FROM t")
AGGREGATE_QUERIES = [
    *queries(AGGREGATES, "SELECT g, {} FROM t GROUP BY g"),
    ("only", "SELECT id, (SELECT s FROM t WHERE id = 2) FROM t"),
]
WINDOW_QUERIES = queries(WINDOWS, "SELECT id, {} FROM t")


@pytest.fixture(scope="module")
def connection():
    with duckdb.connect() as connection:
        connection.execute(f"SET GLOBAL TimeZone = 'UTC'; {TABLE}")
        yield connection


@pytest.fixture(scope="module")
def regenerated(connection):
    binder, schema = Binder(connection.cursor()), tuple(contents(connection, "t")[0])

    def round_trip(sql):
        text = Text("step", "step.sql", sql, (), (("t", schema),))
        lifted = binder.lift(text)
        assert not lifted.declined
        return generate(text.graft(lifted.query, {"t": Scan("t", "t", schema)}), {}.__getitem__).query

    return round_trip


def result(connection, sql):
    """With no names, which a fragment gets from the table that it fills."""
    columns, rows = contents(connection, f"({sql})")
    return [type for _, type in columns], rows


@pytest.mark.parametrize(("name", "sql"), [*SCALAR_QUERIES, *AGGREGATE_QUERIES, *WINDOW_QUERIES], ids=lambda x: x[:24])
def test_a_function_round_trips(name, sql, connection, regenerated):
    assert_same(result(connection, regenerated(sql)), result(connection, sql))


@pytest.mark.parametrize(
    ("allowed", "tried"),
    [(functions.SCALAR, SCALAR_QUERIES), (functions.AGGREGATE, AGGREGATE_QUERIES), (functions.WINDOW, WINDOW_QUERIES)],
    ids=["scalar", "aggregate", "window"],
)
def test_every_allowed_function_is_tried(allowed, tried):
    assert {name for name, _ in tried} == allowed


def test_no_allowed_function_changes_from_call_to_call(connection):
    unstable = connection.execute("SELECT function_name FROM duckdb_functions() WHERE stability = 'VOLATILE'")
    assert {name for (name,) in unstable.fetchall()} & (functions.SCALAR | functions.AGGREGATE) == {"error"}


CONSTANTS = """0; ''; false; 0.0; -0.5; 0.0::DOUBLE; -0.0::DOUBLE; 0::HUGEINT; 5::HUGEINT; -5::HUGEINT;
    (2 ** 64)::HUGEINT; 0::DECIMAL(38, 2); 1.25::DECIMAL(38, 2); DATE '1970-01-01'; TIMESTAMP '1970-01-01';
    []::INTEGER[]; [0, NULL]; NULL::DATE;
    INTERVAL 15 MINUTE; INTERVAL 1 DAY; INTERVAL 2 MONTH; INTERVAL 0 DAY; INTERVAL '1 month -2 days 3 seconds'"""


@pytest.mark.parametrize("constant", [constant.strip() for constant in CONSTANTS.split(";")])
def test_a_constant_round_trips_though_the_bound_plan_omits_its_zeros(constant, connection, regenerated):
    """The binder folds it as the argument of a function."""
    sql = f"SELECT struct_pack(id, c := {constant})::VARCHAR, list_value(CASE WHEN b THEN NULL END, {constant}) FROM t"
    assert_same(result(connection, regenerated(sql)), result(connection, sql))


@pytest.mark.parametrize("name", ["list_distance", "list_dot_product"])
def test_a_list_that_a_case_left_unset_raises_nothing(name, connection, regenerated):
    """As it would not if the lists were a step of their own."""
    sql = f"SELECT {name}(CASE WHEN i > 0 THEN [i::DOUBLE, j] END, [7, 2]) FROM t WHERE id < 3 ORDER BY id"
    assert result(connection, regenerated(sql))[1] == [(0 if name == "list_distance" else 53,), (None,)]


@pytest.mark.parametrize("order", ["moment::DATE", "moment::DATE DESC"])
def test_a_frame_of_days_round_trips(order, connection, regenerated):
    frame = "RANGE BETWEEN INTERVAL 23 YEAR PRECEDING AND INTERVAL 800 DAY FOLLOWING"
    sql = f"SELECT id, sum(j) OVER (ORDER BY {order} {frame}) FROM t"
    assert_same(result(connection, regenerated(sql)), result(connection, sql))


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT id FROM t ORDER BY to_hours(j * 8) + to_days(g), id",
        "SELECT to_hours(i * 24) AS span, count(*) FROM t GROUP BY span",
        "SELECT a.id, b.id FROM t AS a JOIN t AS b ON to_hours(a.j * 24) = to_days(b.j)",
        "SELECT id, to_hours(j * 24) IN (SELECT to_days(i) FROM t) FROM t",
        "SELECT id, count(*) OVER (PARTITION BY CASE WHEN b THEN to_hours(24 * g) ELSE to_days(g) END) FROM t",
    ],
)
def test_intervals_compare_by_their_length(sql, connection, regenerated):
    assert_same(result(connection, regenerated(sql)), result(connection, sql))
