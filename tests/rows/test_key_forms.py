"""Which keys a change feed can report only once."""

import pytest

from drift.rows.key_forms import has_one_form
from drift.schema.columns import Column
from drift.schema.declared import SqlType

CASES = {
    "a number": (["int"], True),
    "several plain parts": (["uniqueidentifier", "date", "decimal"], True),
    "text may be respelt": (["varchar"], False),
    "one part is text": (["int", "nchar"], False),
    "a binary may gain zeros": (["varbinary"], False),
    "an instant has many offsets": (["datetimeoffset"], False),
    "a time may lose its seventh digit": (["datetime2"], False),
    "zero has two signs": (["float"], False),
    "a variant has many types": (["sql_variant"], False),
    "not from SQL Server": ([None], False),
    "no key": ([], False),
}


@pytest.mark.parametrize(("types", "expected"), CASES.values(), ids=CASES)
def test_a_key_has_one_form(types, expected):
    key = [Column(f"k{i}", "string", name and SqlType(name)) for i, name in enumerate(types)]
    assert has_one_form(key) is expected
