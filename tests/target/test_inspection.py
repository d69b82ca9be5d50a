import subprocess
import sys

import pytest

from drift.config.settings import Output
from drift.errors import DriftError
from drift.schema.changes import AddColumn, DropColumn, RenameColumn, RetypeColumn
from drift.schema.columns import Field
from drift.target.inspection import inspect_target
from drift.target.writes import Alter

WITHOUT_SPARK = """
import sys
from drift.config.settings import Output
from drift.target.inspection import inspect_target
found = inspect_target(Output(format=sys.argv[1], path="."), sys.argv[2], rows=5)
print(len(found.rows), "pyspark" in sys.modules)
"""


@pytest.mark.parametrize("format", ["delta", "iceberg"])
def test_schema_history_and_rows_are_read_without_spark(make, format):
    table = make(format, features=["column_mapping"])
    table.create("id int, a string", "1, 'x'", "1, 'x'", properties={"team": "sales"})
    table.target.write(Alter([RenameColumn("a", "b")]))
    table.target.write(Alter([AddColumn("c", "array<decimal(9,2)>")]))

    found = inspect_target(table.output, table.name, rows=1)

    assert found.fields == (
        Field("id", "int"),
        Field("b", "string"),
        Field("c", "array<decimal(9,2)>"),
    )
    assert found.properties["team"] == "sales"
    assert [step.changes for step in found.history] == [
        ("created with 2 columns",),
        ("renamed a to b",),
        ("added c array<decimal(9,2)>",),
    ]
    assert all(step.time for step in found.history)
    assert (found.rows, found.notes) == (({"id": 1, "b": "x", "c": None},), ())
    command = [sys.executable, "-c", WITHOUT_SPARK, format, table.name]
    assert subprocess.check_output(command, text=True) == "2 False\n"


@pytest.mark.slow
@pytest.mark.parametrize("format", ["delta", "iceberg"])
def test_a_widened_table_shows_its_history_and_on_iceberg_its_rows(make, format):
    table = make(format, features=["type_widening", "column_mapping"])
    table.create("id int, a int", "1, 2")
    table.target.write(Alter([RetypeColumn("id", "int", "bigint")]))
    table.target.write(Alter([DropColumn("a")]))

    found = inspect_target(table.output, table.name, rows=1)

    assert found.fields == (Field("id", "bigint"),)
    changes = [step.changes for step in found.history[1:]]
    assert changes == [("retyped id from int to bigint",), ("dropped a",)]
    if format == "delta":
        assert not found.rows and "type widening" in found.notes[0]
    else:
        assert found.rows == ({"id": 1},)


def test_a_table_is_found_in_a_catalog_that_pyiceberg_knows(
    make, jdbc_catalog, tmp_path, monkeypatch
):
    table = make("iceberg", catalog=True)
    table.create("id int", "1")
    settings = f"catalog:\n  jdbc_lake:\n    type: sql\n    uri: sqlite:///{jdbc_catalog}\n"
    (tmp_path / ".pyiceberg.yaml").write_text(settings)
    monkeypatch.setenv("PYICEBERG_HOME", str(tmp_path))

    assert inspect_target(table.output, table.name, rows=5).rows == ({"id": 1},)
    with pytest.raises(DriftError, match="There is no table"):
        inspect_target(table.output, f"{table.name}_other", rows=5)


@pytest.mark.parametrize(
    ("format", "name", "message"),
    [
        ("delta", "{}/nothing", "There is no table"),
        ("iceberg", "{}/nothing", "There is no table"),
        ("delta", "main.raw.orders", "only Spark can open"),
        ("iceberg", "unheard_of.raw.orders", r"\.pyiceberg\.yaml"),
    ],
)
def test_what_cannot_be_inspected_is_explained(tmp_path, format, name, message):
    with pytest.raises(DriftError, match=message):
        inspect_target(Output(format=format, path=str(tmp_path)), name.format(tmp_path), rows=1)
