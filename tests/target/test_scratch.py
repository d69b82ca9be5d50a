import pytest
from pyspark.sql import functions as F

from drift.config import Output
from drift.rows.keys import Key, Match
from drift.target.formats import open_target
from drift.target.scratch import open_scratch
from drift.target.writes import Create, Merge
from tests.support.catalogs import CATALOGS


@pytest.mark.usefixtures("jdbc_catalog")
@pytest.mark.parametrize("format", ["iceberg", pytest.param("delta", marks=pytest.mark.ci)])
def test_rows_that_are_staged_in_a_catalog_can_be_merged(spark, format):
    output = Output(format=format, catalog=CATALOGS[format], schema="default")
    target = open_target(spark, output, f"{CATALOGS[format]}.default.merged_from_scratch")
    target.write(Create(spark.sql("SELECT 1 AS id, 1 AS n"), {}, (), "tag"))
    scratch = open_scratch(spark, output, target.name, pytest.fail)
    changes = "SELECT * FROM VALUES (1, 10, 'update'), (2, 2, 'insert') AS v(id, n, _drift_op)"
    rows, key = F.broadcast(scratch.keep(spark.sql(changes))), Key(("id",), (None,))

    target.write(Merge(rows, Match(key), ["update", "insert"]))

    scratch.clear()
    assert sorted(map(tuple, target.read().collect())) == [(1, 10), (2, 2)]
