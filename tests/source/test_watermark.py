from datetime import datetime, timedelta

import pytest

from drift.source.sqlserver.readers.watermark import _ordinal, repeated_span


@pytest.mark.parametrize("fraction", ["", ".123", ".1234567"])
def test_times_with_offsets_compare_as_instants(fraction):
    east, west = f"2024-01-01 10:00:00{fraction} +02:00", f"2024-01-01 09:00:00{fraction} -01:00"
    assert _ordinal(east) < _ordinal(west)


@pytest.mark.parametrize(
    ("time", "minutes"),
    [
        ("2024-11-03 01:30", 60),  # New York
        ("2024-04-07 02:30", 60),  # Sydney
        ("2023-03-26 02:30", 0),  # an hour that Berlin skips
        ("2024-11-03 12:00", 0),
    ],
)
def test_only_a_time_that_some_clock_shows_twice_widens_the_lookback(time, minutes):
    assert repeated_span(datetime.fromisoformat(time)) == timedelta(minutes=minutes)
