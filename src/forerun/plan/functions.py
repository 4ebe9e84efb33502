"""The functions that a plan may hold, and what rules may assume of them.

A step that calls any other function runs as its original text.
"""


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


EQUAL = "="
SAME = "is not distinct from"
DIFFERENT = "is distinct from"
MIRRORED = {"=": "=", "!=": "!=", "<": ">", ">": "<", "<=": ">=", ">=": "<=", SAME: SAME, DIFFERENT: DIFFERENT}

DAY_PARTS = _names(
    """year quarter month week weekofyear yearweek isoyear day dayofmonth dayofweek weekday isodow dayofyear decade
    century millennium era dayname monthname"""
)

# These give a value for every argument, and NULL for a NULL one.
_TOTAL = DAY_PARTS | _names(
    """= != < > <= >= not hour minute second millisecond microsecond epoch lower upper lcase ucase length len
        char_length strlen trim ltrim rtrim reverse replace starts_with ends_with prefix suffix ^@ instr strpos
        position ~~ !~~ ~~* !~~* md5 sha1 sha256 strip_accents isnan isinf isfinite sign floor ceil ceiling
        normalized_interval"""
)

# These give NULL for a NULL argument, and may raise.
_PARTIAL = _names(
    """+ - * / // % ** ^ & | << >> ~ xor abs round trunc pow power sqrt cbrt exp ln log log2 log10 sin cos tan asin
    acos atan atan2 degrees radians gcd lcm even cast substring substr left right lpad rpad repeat translate ascii
    unicode chr split_part regexp_matches regexp_full_match regexp_replace regexp_extract like_escape not_like_escape
    ilike_escape not_ilike_escape ~~~ levenshtein jaro_winkler_similarity date_trunc datetrunc date_part datepart
    date_diff datediff date_sub datesub last_day strftime strptime time_bucket make_date make_time make_timestamp
    to_timestamp epoch_ms epoch_us epoch_ns timezone to_years to_quarters to_months to_weeks to_days to_hours
    to_minutes to_seconds to_milliseconds to_microseconds list_distance list_dot_product sinh cosh tanh
    cot gamma lgamma factorial signbit hex to_base base64 md5_number bit_length octet_length ord url_encode url_decode
    nfc_normalize regexp_escape jaccard hamming damerau_levenshtein editdist3 jaro_similarity julian nanosecond"""
)

STRICT = _TOTAL | _PARTIAL

NEVER_RAISES = (
    _TOTAL
    | {SAME, DIFFERENT, "is null", "is not null"}
    | _names(
        """and or in case coalesce try try_cast least greatest concat concat_ws || contains list_contains hash pi
        list_value struct_pack struct_extract"""
    )
)

# These raise only for a bad pattern, format, part or position, which a constant argument would show on any row.
RAISES_BY_OPTION = _names(
    """substring substr left right split_part regexp_matches regexp_full_match regexp_replace regexp_extract strftime
    date_trunc datetrunc date_part datepart"""
)

SCALAR = (
    STRICT
    | NEVER_RAISES
    | _names(
        """error format printf try_strptime string_split str_split string_to_array split regexp_split_to_array
        regexp_extract_all array_extract list_extract array_slice list_slice array_length list_position list_concat
        list_has_any list_has_all json_extract json_extract_string json_array_length json_valid ->>
        string_split_regex str_split_regex list_element list_has array_has array_contains list_distinct list_unique
        list_intersect list_sort list_reverse_sort array_sort list_aggr list_aggregate flatten generate_series range
        json_extract_path json_extract_path_text json_value json_type json_keys json_exists"""
    )
)

# The same whatever the order of the rows, and whatever their types.
EXACT_AGGREGATES = _names(
    """count_star count count_if countif min max bool_and bool_or bit_and bit_or bit_xor median quantile quantile_cont
    quantile_disc mad approx_count_distinct only"""
)
# Exact over integers and decimals. Over floats, their rounding follows the order of the rows.
SUMS = _names("sum avg mean")
ROUNDED_AGGREGATES = _names(
    """stddev stddev_samp stddev_pop variance var_samp var_pop corr covar_pop covar_samp regr_slope regr_intercept
    regr_r2 regr_count regr_avgx regr_avgy regr_sxx regr_sxy regr_syy skewness kurtosis kurtosis_pop sem product entropy
    fsum favg kahan_sum"""
)
ORDERED_AGGREGATES = _names(
    """first last any_value arbitrary list array_agg string_agg group_concat listagg arg_min arg_max argmin argmax
    min_by max_by arg_min_null arg_max_null mode"""
)
AGGREGATE = EXACT_AGGREGATES | SUMS | ROUNDED_AGGREGATES | ORDERED_AGGREGATES

# These give tied rows the same value.
RANKS = _names("rank dense_rank percent_rank cume_dist")
WINDOW = RANKS | _names("row_number ntile lead lag first_value last_value nth_value")
