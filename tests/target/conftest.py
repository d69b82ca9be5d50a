import re
from dataclasses import dataclass
from typing import Any
from uuid import uuid4

import pytest

from drift.config.settings import Output
from drift.rows.keys import Key, Match
from drift.spark.sql import literal, quote
from drift.target.formats import open_target
from drift.target.locate import target_name
from drift.target.protocol import Proposal
from drift.target.writes import Create, Merge
from tests.support import lake
from tests.support.catalogs import CATALOGS


@dataclass
class Table:
    """A target, with the means to write to it as a stranger and to read it from outside."""

    spark: Any
    output: Output
    name: str

    def __post_init__(self):
        self.format = self.output.format
        self.target = open_target(self.spark, self.output, self.name)

    def frame(self, columns, *rows):
        """Rows given as SQL, which starts no Python worker."""
        schema = self.spark.sql(f"SELECT from_json(NULL, {literal(columns)}) AS row").schema
        schema = schema["row"].dataType
        aliases = ", ".join(f"c{number}" for number in range(len(schema)))
        values = ", ".join(f"({row})" for row in rows)
        casts = [
            f"CAST(c{number} AS {field.dataType.simpleString()}) AS {quote(field.name)}"
            for number, field in enumerate(schema)
        ]
        frame = self.spark.sql(f"SELECT {', '.join(casts)} FROM VALUES {values} AS v({aliases})")
        return frame.coalesce(1)

    def create(self, columns, *rows, partition_by=(), properties=None):
        self.target.write(
            Create(
                self.frame(columns, *rows),
                properties=properties or {},
                partition_by=partition_by,
                tag="first",
            )
        )
        return self.revision

    def merge(self, columns, *rows, key="id"):
        """Each row ends with its operation."""
        frame = self.frame(f"{columns}, _drift_op string", *rows)
        operations = {re.search(r"'(\w+)'$", row)[1] for row in rows}
        return self.target.write(Merge(frame, Match(Key((key,), (None,))), operations))

    def assess(self, *changes, **more):
        self.target.describe()
        return self.target.assess(Proposal(changes, **more))

    def supports(self, change):
        return self.assess(change).is_in_place

    def sql(self, statement):
        table = self.target._table
        statement = statement.replace("{t}", table).replace("{name}", literal(table))
        return self.spark.sql(statement.replace("{catalog}", table.partition(".")[0])).collect()

    @property
    def revision(self):
        return self.target.describe().revision

    @property
    def location(self):
        details = {name: text for name, text, *_ in self.sql("DESCRIBE TABLE EXTENDED {t}")}
        return details["Location"] if self.output.catalog else self.name

    def rows(self):
        if self.output.path:
            rows = [tuple(row.values()) for row in lake.read_rows(self.format, self.name)]
        else:
            rows = map(tuple, self.target.read().collect())
        return sorted(rows, key=repr)

    def types(self):
        described = {field.name: field.type for field in self.target.describe().fields}
        if self.output.path:
            assert list(lake.read_types(self.format, self.name).items()) == list(described.items())
        return described

    def files(self):
        return lake.data_files(self.format, self.name)

    def comments(self):
        return {f.name: f.metadata.get("comment") for f in self.target.read().schema}


@pytest.fixture
def make(spark, tmp_path, request):
    def make(format, *, features=(), catalog=False, table="Order Details"):
        if catalog:
            request.getfixturevalue("jdbc_catalog")
            place = {"catalog": CATALOGS[format], "schema": f"s{uuid4().hex[:8]}"}
        else:
            place = {"path": str(tmp_path / "the lake")}
        output = Output.model_validate({"format": format, "features": list(features), **place})
        return Table(spark, output, target_name(output, ("Sales", "dbo", table), None))

    return make
