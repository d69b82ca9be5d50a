import pytest

from drift.source.readers.watermark import _ordinal

SHORT = pytest.mark.xfail(reason="Python 3.11 refuses a space after one to five digits")


@pytest.mark.parametrize("fraction", ["", pytest.param(".123", marks=SHORT), ".1234567"])
def test_times_with_offsets_compare_as_instants(fraction):
    east, west = f"2024-01-01 10:00:00{fraction} +02:00", f"2024-01-01 09:00:00{fraction} -01:00"
    assert _ordinal(east) < _ordinal(west)
