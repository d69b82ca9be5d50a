import json
import re
import shutil
from pathlib import Path
from unittest.mock import patch

import pytest
from deltalake import DeltaTable
from pyspark.sql import DataFrameWriterV2

from drift.errors import TableError
from drift.schema.changes import AddColumn, RenameColumn, RetypeColumn
from drift.schema.columns import Field
from drift.target.delta import history
from drift.target.delta.features import widens
from drift.target.delta.history import SparkLog
from drift.target.delta.log import FileLog
from drift.target.inspection import inspect_target
from drift.target.writes import Alter, Append, Rewrite

slow = pytest.mark.slow
ID = Field("id", "int")
ALL = ["column_mapping", "type_widening", "deletion_vectors"]


def protocol(table):
    found = DeltaTable(table.name).protocol()
    return found.min_reader_version, found.min_writer_version, found.reader_features


@pytest.mark.parametrize(
    ("stored", "to", "on_3", "on_4"),
    [
        ("smallint", "int", True, True),
        ("int", "bigint", False, True),
        ("bigint", "int", False, False),
        ("int", "double", False, True),
        ("bigint", "double", False, False),
        ("smallint", "decimal(9,0)", False, False),
        ("int", "decimal(12,2)", False, True),
        ("bigint", "decimal(19,0)", False, False),
        ("decimal(9,2)", "decimal(11,4)", False, True),
        ("decimal(9,2)", "decimal(10,4)", False, False),
        ("date", "timestamp_ntz", False, True),
        ("boolean", "decimal(10,0)", False, False),
        ("int", "string", False, False),
    ],
)
def test_type_widening_covers_more_on_spark_4(stored, to, on_3, on_4):
    assert [widens(stored=stored, to=to, spark_major=major) for major in (3, 4)] == [on_3, on_4]


def test_a_new_table_gets_only_the_features_that_it_needs(make):
    plain, featured = make("delta"), make("delta", features=ALL)

    def needs(table, *fields):
        return table.assess(*(AddColumn(f.name, f.type) for f in fields)).upgrades_to_write

    assert needs(plain, ID, Field("s", "struct<a:decimal(9,2),b:int>")) == ()
    assert needs(plain, Field("s", "struct<a b:int>")) == ("column mapping",)
    assert needs(plain, Field("Seen At", "timestamp_ntz")) == ("column mapping", "timestampNtz")
    assert needs(featured, ID) == ("deletion vectors",)
    for change in (RenameColumn("id", "key"), RetypeColumn("id", "int", "bigint")):
        assert not plain.assess(AddColumn("id", "int"), change).is_in_place


def test_features_arrive_when_first_needed(make):
    table = make("delta", features=["column_mapping", "type_widening"])
    target = table.target
    table.create("id int", "1")
    assert protocol(table) == (1, 2, None)
    rename = RenameColumn("id", "key")
    assert table.assess(rename).upgrades_to_alter == ("column mapping",)
    assert table.assess(RetypeColumn("id", "smallint", "int")).upgrades_to_alter == (
        "type widening",
    )
    assert table.assess(RetypeColumn("id", "int", "string"), rename).upgrades_to_alter == ()

    changes = [AddColumn("at", "timestamp_ntz")]
    assert table.assess(*changes).upgrades_to_alter == ("timestampNtz",)
    target.write(Alter(changes))

    assert protocol(table) == (3, 7, ["timestampNtz"])
    assert table.assess().upgrades_to_write == ()
    assert table.rows() == [(1, None)]


@slow
def test_a_rewrite_that_brings_column_mapping_can_be_undone(make):
    table = make("delta")
    basis, pin = table.create("id int, a int", "1, 2"), table.target.pin()
    rows = table.target.read().selectExpr("id", "a AS `a b`")
    table.target.write(Rewrite(rows, [RenameColumn("a", "a b")], basis=basis))
    assert protocol(table)[0] == 2
    assert (table.types(), table.rows()) == ({"id": "int", "a b": "int"}, [(1, 2)])

    table.target.restore(pin)
    assert (table.types(), table.rows()) == ({"id": "int", "a": "int"}, [(1, 2)])


@slow
def test_deletion_vectors_spare_the_file(make):
    table = make("delta", features=["deletion_vectors"])
    table.create("id int", "1", "2")
    files = table.files()
    table.merge("id int", "1, 'delete'")
    assert (table.files(), table.rows()) == (files, [(2,)])


@slow
@pytest.mark.parametrize("catalog", [False, True], ids=["path", "catalog"])
def test_a_rewrite_keeps_clustering_or_refuses(make, catalog):
    table = make("delta", catalog=catalog)
    table.create("id int, a int", "1, 2")
    table.sql("ALTER TABLE {t} CLUSTER BY (id)")
    rows = table.target.read().selectExpr("id", "CAST(a AS string) AS a")
    table.target.write(Rewrite(rows, [RetypeColumn("a", "int", "string")], basis=table.revision))
    assert table.sql("DESCRIBE DETAIL {t}")[0].clusteringColumns == ["id"]

    rows = table.target.read().selectExpr("id AS key", "a")
    with pytest.raises(TableError, match="clustered by id"):
        table.target.write(Rewrite(rows, [RenameColumn("id", "key")], basis=table.revision))


@slow
@pytest.mark.parametrize("policy", ["classic", "v2"])
def test_a_log_that_was_cleaned_up_is_read_from_its_checkpoint(make, policy):
    table = make("delta")
    properties = {"delta.checkpointInterval": "2", "delta.checkpointPolicy": policy}
    columns = "id smallint, s struct<a:array<bigint>,m:map<string,decimal(9,2)>>"
    first = table.create(columns, "1, NULL", properties=properties, partition_by=["id"])
    for tag in "abc":
        table.target.write(Append(table.frame("id smallint", "2"), tag=tag))
    by_spark = SparkLog(table.spark, table.target._table).state()
    for version in (0, 1):
        Path(table.name, "_delta_log", f"{version:020}.json").unlink()

    state = FileLog(table.name).state()
    assert (state.revision, state.fields) == (by_spark.revision, by_spark.fields)
    assert (state.properties, state.partition_by) == (by_spark.properties, ("id",))
    gap = table.target.interference(first)
    assert "no longer reaches back" in gap.reason and not gap.certain
    assert [step.version for step in inspect_target(table.output, table.name, rows=0).history] == [
        2
    ]


@slow
@pytest.mark.parametrize("catalog", [False, True], ids=["path", "catalog"])
def test_a_commit_that_changes_no_data_is_no_other_writer(make, catalog):
    table = make("delta", catalog=catalog)
    first = table.create("id int", "1", "2")
    table.sql("ALTER TABLE {t} SET TBLPROPERTIES ('delta.enableRowTracking' = 'true')")
    assert table.target.interference(first) is None

    by_hand = table.target.read().write.format("delta").mode("overwrite")
    by_hand.option("dataChange", "false").save(table.location)
    assert table.sql("DESCRIBE HISTORY {t} LIMIT 1")[0].operation == "WRITE"
    assert table.target.interference(first) is None

    table.sql("INSERT INTO {t} VALUES (3)")
    assert "someone else wrote to the target (WRITE" in table.target.interference(first).reason


@slow
def test_maintain_respects_the_tables_own_retention(make):
    table = make("delta")
    table.create("id int", "1", properties={"delta.deletedFileRetentionDuration": "30 days"})
    assert "720 hours ago (the table's own" in table.target.maintain(keep_hours=1)


@slow
def test_a_create_over_orphaned_files_that_is_cut_short_leaves_no_table(make):
    table = make("delta")
    table.create("id int", "1")
    shutil.rmtree(Path(table.name, "_delta_log"))
    with (
        patch.object(DataFrameWriterV2, "replace", side_effect=KeyboardInterrupt),
        pytest.raises(KeyboardInterrupt),
    ):
        table.create("id int", "2")
    assert (table.rows(), table.target.describe()) == ([], None)

    table.create("id int, n int", "3, 4")

    assert table.rows() == [(3, 4)]


@slow
def test_a_catalogs_deletion_vectors_yield_to_a_column_that_rules_them_out(make, spark):
    default = "spark.databricks.delta.properties.defaults.enableDeletionVectors"
    plain, odd = make("delta", catalog=True), make("delta", catalog=True)
    spark.conf.set(default, "true")
    try:
        plain.create("id int", "1")
        odd.create("id int, FilePath string", "1, 'a'", "2, 'b'")
    finally:
        spark.conf.unset(default)

    odd.merge("id int, FilePath string", "1, 'A', 'update'")

    assert odd.rows() == [(1, "A"), (2, "b")]
    assert plain.target.describe().properties["delta.enableDeletionVectors"] == "true"


@slow
def test_our_merge_is_known_after_it_even_where_the_log_does_not_tell(make, monkeypatch):
    monkeypatch.setattr(history, "_OUR_MERGE", re.compile("never logged"))
    table = make("delta")
    first = table.create("id int, n int", "1, 1", "2, 2")
    table.merge("id int, n int", "1, 5, 'update'")
    second, gap = table.target.after_writes(first)
    assert gap is None

    table.sql("MERGE INTO {t} t USING (SELECT 2 AS id) s ON t.id = s.id WHEN MATCHED THEN DELETE")
    table.merge("id int, n int", "1, 6, 'update'")

    assert "someone else wrote" in table.target.after_writes(second)[1].reason


def test_a_create_leaves_no_stray_property(make):
    table = make("delta")
    table.create("id int", "1", properties={"drift.primary_key": json.dumps(["id"])})
    assert table.target.describe().properties == {
        "delta.enableDeletionVectors": "false",
        "drift.first_commit": "first",
        "drift.primary_key": '["id"]',
    }
