from decimal import Decimal
from uuid import UUID, uuid4

import pytest

from tests.support import samples


def selected(column):
    if column.base in ("date", "time", "datetime"):
        return f"CONVERT(varchar(30), [{column.name}], 121)"
    return f"[{column.name}]"


def as_in_the_file(value):
    if isinstance(value, bytes):
        return "0x" + value.hex().upper()
    if isinstance(value, float):
        return round(value, 6)
    return str(value).upper() if isinstance(value, Decimal | UUID) else value


@pytest.mark.ci
@pytest.mark.parametrize(("name", "count"), [("northwind", 13), ("adventureworks", 15)])
def test_a_sample_reads_back_as_its_files(sqlserver, name, count):
    sample = samples.load(sqlserver, name, f"{name}_{uuid4().hex[:8]}")

    tracked = sqlserver.rows(sample.database, "SELECT COUNT(*) FROM sys.change_tracking_tables")
    assert tracked == [(count,)]
    for table in sample.tables:
        query = f"SELECT {', '.join(map(selected, table.columns))} FROM {table.sql_name}"
        found = [tuple(map(as_in_the_file, row)) for row in sqlserver.rows(sample.database, query)]
        assert len(found) == len(table.rows)
        assert set(found) == set(map(tuple, table.rows)), table.name
