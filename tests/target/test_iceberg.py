from pathlib import Path

import pytest
from pyiceberg.catalog.sql import SqlCatalog
from pyspark.sql import DataFrameWriterV2

from drift.errors import TableError
from drift.schema.changes import AddColumn, DropColumn, RenameColumn, RetypeColumn
from drift.target.formats import open_target
from drift.target.iceberg.snapshots import Snapshot, gap_in, only_one_after
from drift.target.iceberg.table import IcebergTarget
from drift.target.writes import Alter, Create, Drop, Rewrite
from tests.support import lake

slow = pytest.mark.slow


def layout(table):
    found = lake.iceberg_table(table.name)
    name = found.schema().find_column_name
    return (
        [f"{field.transform} {name(field.source_id)}" for field in found.spec().fields],
        [f"{f.transform} {name(f.source_id)} {f.direction}" for f in found.sort_order().fields],
        found.properties.get("write.distribution-mode"),
    )


def test_small_integers_are_stored_as_int_and_only_promotions_retype_in_place():
    target = IcebergTarget(None, "lake.sales.orders", None)
    stored = ("tinyint", "smallint", "bigint", "array<smallint>", "struct<smallint:tinyint,b:date>")
    assert [target.stored_type(type_) for type_ in stored] == [
        "int",
        "int",
        "bigint",
        "array<int>",
        "struct<smallint:int,b:date>",
    ]
    promotions = {
        ("int", "bigint"): True,
        ("float", "double"): True,
        ("decimal(9,2)", "decimal(18,2)"): True,
        ("decimal(9,2)", "decimal(18,4)"): False,
        ("int", "double"): False,
        ("date", "timestamp_ntz"): False,
    }
    assert {
        pair: target._supports(None, RetypeColumn("c", *pair)) for pair in promotions
    } == promotions


def test_expired_snapshots_leave_doubt():
    compaction = Snapshot("3", "2", 30, "replace", {})
    assert gap_in([compaction], current="3", since="2") is None
    assert not gap_in([compaction], current="3", since="1").certain


@pytest.mark.parametrize(
    ("parents", "expected"),
    [
        pytest.param({"1": None, "2": "1"}, "2", id="ours alone"),
        pytest.param({"1": None}, None, id="none"),
        pytest.param({"1": None, "2": "1", "3": "2"}, None, id="two"),
        pytest.param({"1": None, "3": "2", "2": "1"}, None, id="two, by clocks that disagree"),
        pytest.param({"1": None, "2": "1", "3": "1"}, None, id="one after a rollback"),
        pytest.param({"1": None, "2": None}, None, id="a replace"),
    ],
)
def test_a_merge_is_known_to_be_alone_by_its_snapshots(parents, expected):
    listed = [Snapshot(id_, parent, 0, "overwrite", {}) for id_, parent in parents.items()]
    only = only_one_after(listed, "1")
    assert (only and only.id) == expected


@pytest.mark.parametrize("left", ["1", "", None], ids=["stale", "empty", "missing"])
def test_a_hint_left_behind_by_a_crash_is_mended(make, left):
    table = make("iceberg")
    table.create("id int", "1")
    table.merge("id int", "2, 'insert'")
    hint = Path(table.name, "metadata", "version-hint.text")
    hint.unlink()
    if left is not None:
        hint.write_text(left)
    table.target.describe()
    assert table.rows() == [(1,), (2,)]


def test_a_table_may_be_named_like_a_metadata_table(make, spark, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = make("iceberg")
    target = open_target(spark, table.output, "lake/history")
    target.write(Create(table.frame("id int", "1"), properties={}, partition_by=(), tag="x"))
    assert target.revision_of("x") == target.describe().revision
    assert lake.read_rows("iceberg", tmp_path / "lake/history") == [{"id": 1}]


def test_a_table_is_discarded_where_its_files_may_not_be_purged(make):
    table = make("iceberg", catalog=True)
    table.create("id int", "1", properties={"gc.enabled": "false"})

    table.target.write(Drop())

    assert table.target.describe() is None


def test_a_catalogs_cache_hides_no_writer(make, jdbc_catalog):
    table = make("iceberg", catalog=True)
    created = table.create("id int", "1")
    name, _, identifier = table.name.partition(".")
    outside = SqlCatalog(name, uri=f"sqlite:///{jdbc_catalog}").load_table(identifier)
    assert outside.scan().to_arrow().to_pylist() == [{"id": 1}]

    outside.append(outside.scan().to_arrow())

    assert not table.target.interference(created).certain
    assert table.rows() == [(1,), (1,)]


@slow
@pytest.mark.parametrize(
    ("order", "mode"),
    [("ORDERED", "range"), ("LOCALLY ORDERED", None), ("DISTRIBUTED BY PARTITION ORDERED", "hash")],
)
def test_a_rewrite_and_a_restore_keep_partitioning_and_order(make, order, mode):
    table = make("iceberg")
    table.create("id int, `seen at` timestamp, `a, b` string, n int", "1, '2020-01-01', 'x', 5")
    table.sql("ALTER TABLE {t} ADD PARTITION FIELD days(`seen at`)")
    table.sql("ALTER TABLE {t} ADD PARTITION FIELD bucket(4, id)")
    table.sql(f"ALTER TABLE {{t}} WRITE {order} BY `a, b` DESC, truncate(10, id)")
    before = layout(table)
    partitions = ["day seen at", "bucket[4] id"]
    assert before == (partitions, ["identity a, b DESC", "truncate[10] id ASC"], mode)
    assert not table.supports(DropColumn("a, b"))
    pin = table.target.pin()

    rows = table.target.read().selectExpr("id", "`seen at`", "`a, b` AS c", "string(n) AS n")
    changes = [RenameColumn("a, b", "c"), RetypeColumn("n", "int", "string")]
    table.target.write(Rewrite(rows, changes, basis=table.revision))
    assert layout(table) == (partitions, ["identity c DESC", "truncate[10] id ASC"], mode)
    assert [row[2:] for row in table.rows()] == [("x", "5")]

    table.target.restore(pin)
    assert layout(table) == before
    assert [row[2:] for row in table.rows()] == [("x", 5)]


@slow
def test_a_rewrite_swaps_names_and_a_pin_keeps_a_change_made_in_place(make):
    table = make("iceberg")
    table.create("a int, b string", "1, 'x'")
    table.sql("ALTER TABLE {t} ADD COLUMNS (c int)")
    pin = table.target.pin()
    changes = [RenameColumn("a", "t"), RenameColumn("b", "a"), RenameColumn("t", "b")]
    rows = table.target.read().selectExpr("a AS b", "b AS a", "c")
    table.target.write(Rewrite(rows, changes, basis=table.revision))
    assert lake.read_rows("iceberg", table.name) == [{"b": 1, "a": "x", "c": None}]

    table.target.write(Alter([AddColumn("d", "int")]))
    table.target.restore(pin)
    assert lake.read_rows("iceberg", table.name) == [{"a": 1, "b": "x", "c": None}]


@pytest.mark.parametrize("catalog", [False, True], ids=["path", "catalog"])
def test_a_commit_during_a_rewrite_is_reported(make, monkeypatch, catalog):
    table = make("iceberg", catalog=catalog)
    basis = table.create("id int", "1")
    replace = DataFrameWriterV2.replace

    def overtaken(writer):
        table.sql("INSERT INTO {t} VALUES (2)")
        replace(writer)

    monkeypatch.setattr(DataFrameWriterV2, "replace", overtaken)
    with pytest.raises(TableError, match="someone else committed"):
        table.target.write(Rewrite(table.target.read(basis.version), [], basis=basis))
    assert not table.target.interference(basis).certain


def test_a_partition_column_keeps_its_family(make):
    table = make("iceberg")
    basis = table.create("id int, part int", "1, 7", partition_by=["part"])
    rows = table.target.read().selectExpr("id", "string(part) AS part")
    with pytest.raises(TableError, match="partitioned by part, which cannot go from int to string"):
        table.target.write(Rewrite(rows, [RetypeColumn("part", "int", "string")], basis=basis))
    assert table.revision == basis
