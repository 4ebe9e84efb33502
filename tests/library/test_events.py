from datetime import datetime

import pyarrow as pa
import pytest

from forerun import library


def log(*events):
    """From a user, a day of June 2015, which began on a Monday, and an hour."""
    times = [day and datetime(2015, 6, day, hour, 30) for _, day, hour in events]
    return pa.table({"user_id": [event[0] for event in events], "ts": times, "n": [2] * len(events)})


def test_a_peak_is_an_hour_far_above_the_same_hour_of_other_weeks():
    usual = library.distribution_computation(
        log(("a", 1, 9), *[("a", 8, 9)] * 3, ("a", 2, 9), (None, 1, 9), ("a", None, 0)), by="user_id", value="n"
    )
    assert set(usual.to_list()) == {("a", 1, 9, 4, 8**0.5, 2), ("a", 2, 9, 2, None, 1), (None, 1, 9, 2, None, 1)}
    later = log(*[("a", 15, 9)] * 3, *[("a", 16, 9), (None, 15, 9), ("a", 17, 9)] * 2)
    assert set(library.peak_detection(later, usual, by="user_id", value="n").to_list()) == {
        ("a", datetime(2015, 6, 16, 9), 4, 2, 2),
        (None, datetime(2015, 6, 15, 9), 4, 2, 2),
    }


def test_rows_are_counted_as_one_series_by_default():
    usual = library.distribution_computation(log(("a", 1, 9)))
    assert library.peak_detection(log(("a", 8, 9), ("b", 8, 9)), usual).to_list() == [
        (datetime(2015, 6, 8, 9), 2, 1, 2)
    ]


@pytest.mark.parametrize(
    ("period", "profiles"),
    [
        ({}, [("a", 5, 1 / 6, 2 / 6, 0, 0, 0, 1 / 2), ("b", 1, 0, 0, 1 / 6, 0, 0, 0)]),
        ({"start": "2015-06-02", "end": "2015-06-05"}, [("a", 1, 0, 1 / 4, 0, 0, 0, 0)]),
        ({"start": "2015-06-09"}, []),
    ],
)
def test_a_profile_is_the_share_of_days_seen(period, profiles):
    calls = log(("a", 1, 7), ("a", 1, 8), ("a", 1, 18), ("a", 2, 18), ("a", 6, 19), ("b", 8, 23), ("c", None, 0))
    assert sorted(library.user_profiling(calls, **period).to_list()) == profiles
