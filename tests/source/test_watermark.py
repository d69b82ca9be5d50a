import pytest

from drift.source.sqlserver.readers.watermark import _ordinal


@pytest.mark.parametrize("fraction", ["", ".123", ".1234567"])
def test_times_with_offsets_compare_as_instants(fraction):
    east, west = f"2024-01-01 10:00:00{fraction} +02:00", f"2024-01-01 09:00:00{fraction} -01:00"
    assert _ordinal(east) < _ordinal(west)
