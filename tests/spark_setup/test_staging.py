"""Batches as a cluster stages them: on the driver, in files, or in a catalog's tables."""

import shutil
from pathlib import Path
from uuid import uuid4

import pytest

import drift
from drift.config import Output
from drift.spark import stage as staging
from drift.spark.confs import exact_values, temporary_conf
from drift.spark.stage import stage, staging_briefly, staging_in
from drift.target.scratch import open_scratch
from tests.support import lake
from tests.support.catalogs import CATALOGS
from tests.support.cluster import as_cluster

# Each value as SQL, and as Spark prints it in UTC.
VALUES = {
    "a b": ("CAST(-128 AS tinyint)", "-128"),
    "_pos": ("CAST(32767 AS smallint)", "32767"),
    "big": ("-9223372036854775808L", "-9223372036854775808"),
    "exact": (f"{'9' * 28}.{'9' * 10}BD", f"{'9' * 28}.{'9' * 10}"),
    "tiny": ("CAST('1E-38' AS decimal(38,38))", f"0.{'0' * 37}1"),
    "single": ("0.1F", "0.1"),
    "odd": ("array(double('NaN'), double('-0.0'), 4.9E-324D, NULL)", "[NaN, -0.0, 4.9E-324, null]"),
    "days": ("array(DATE'0001-01-01', DATE'1582-10-10')", "[0001-01-01, 1582-10-10]"),
    "gap": ("TIMESTAMP_NTZ'2024-03-10 02:30:00.000001'", "2024-03-10 02:30:00.000001"),
    "fold": ("TIMESTAMP'2024-11-03 06:30:00Z'", "2024-11-03 06:30:00"),
    "last": ("TIMESTAMP'9999-12-31 23:59:59.999999-14:00'", "+10000-01-01 13:59:59.999999"),
    "text": ("'a\\0😀 '", "a\0😀 "),
    "empty": ("''", ""),
    "nothing": ("NULL", None),
    "nested": (
        "named_struct('x.y', array(map(DATE'1500-02-28', named_struct('`', 1Y))), 'no', '')",
        "{[{1500-02-28 -> {1}}], }",
    ),
    "any": ("to_variant_object(named_struct('d', DATE'2024-01-02'))", '{"d":"2024-01-02"}'),
    "no struct": ("CAST(NULL AS struct<a:int>)", None),
}
WAYS = [
    "driver",
    "files",
    "iceberg",
    pytest.param("delta", marks=pytest.mark.slow),
]


def fixed(rows, **how):
    return stage(rows, **how)[0]


@pytest.fixture(autouse=True)
def cluster(spark):
    with as_cluster(), exact_values(spark):
        yield


@pytest.fixture
def place(spark, tmp_path, request):
    """For a way: a function that opens the scratch space, and one that lists what it holds."""

    def of(way):
        if way in ("driver", "files"):
            output, target = Output(path=str(tmp_path)), f"{tmp_path}/t"
            held = lambda: [*tmp_path.glob("*/*/*/")]  # noqa: E731
        else:
            request.getfixturevalue("jdbc_catalog")
            name = f"s{uuid4().hex[:8]}"
            output = Output.model_validate(
                {"format": way, "catalog": CATALOGS[way], "schema": name}
            )
            target = f"{CATALOGS[way]}.{name}.t"
            held = lambda: spark.sql(f"SHOW TABLES IN {CATALOGS[way]}.{name}").collect()  # noqa: E731
        return lambda *more: open_scratch(spark, output, target, pytest.fail, *more), held

    return of


@pytest.mark.parametrize("way", WAYS)
def test_rows_come_back_exactly_and_stay_the_same(spark, place, way, tmp_path_factory):
    scratch, held = place(way)
    source = tmp_path_factory.mktemp("source") / "rows"
    spark.sql("SELECT CAST(X'61FF' AS string) AS invalid").write.parquet(str(source))
    rows = spark.read.parquet(str(source))
    rows = rows.selectExpr("*", *(f"{sql} AS `{name}`" for name, (sql, _) in VALUES.items()))
    rows = rows.withMetadata("big", {"comment": "it's kept"})

    with staging_in(scratch()):
        staged = fixed(rows, are_many=way != "driver")
        shutil.rmtree(source)

        assert len(held()) == (way != "driver")
        assert staged.dtypes == rows.dtypes
        assert staged.schema["big"].metadata == {"comment": "it's kept"}
        with temporary_conf(spark, {"spark.sql.session.timeZone": "UTC"}):
            texts = staged.selectExpr("hex(invalid)", *(f"CAST(`{n}` AS string)" for n in VALUES))
            assert list(texts.first()) == ["61FF", *(text for _, text in VALUES.values())]

    assert held() == []


@pytest.mark.parametrize(
    ("count", "value", "in_storage"),
    [
        (0, "id", 0),
        (10_000, "id", 0),
        (10_001, "id", 1),
        (1, "repeat('x', 16384)", 0),
        (1, "array(repeat('x', 16385))", 1),
        (1, "INTERVAL 1 DAY", 1),
    ],
)
def test_the_driver_takes_only_what_is_small(spark, place, count, value, in_storage):
    scratch, held = place("files")
    with staging_in(scratch()):
        staged = fixed(spark.range(count).selectExpr(f"{value} AS v"))
        assert (staged.count(), len(held())) == (count, in_storage)


@pytest.mark.parametrize("way", ["files", "iceberg"])
def test_a_part_is_removed_at_once_and_a_killed_runs_data_by_the_next_run(spark, place, way):
    scratch, held = place(way)
    scratch().keep(spark.range(1))

    with staging_in(scratch()):
        lasting = fixed(spark.range(2), are_many=True)
        with staging_briefly():
            fixed(spark.range(3), are_many=True)
            assert len(held()) == 3
        assert (len(held()), lasting.count()) == (2, 2)

    assert held() == []


def test_a_run_that_has_lost_its_claim_removes_only_its_own_data(spark, place):
    scratch, held = place("files")
    successors = scratch().keep(spark.range(5))

    with staging_in(scratch(lambda: False)):
        fixed(spark.range(2), are_many=True)

    assert (len(held()), successors.count()) == (1, 5)


def test_a_write_needs_no_checkpoint_and_a_plan_writes_nothing(spark, tmp_path, monkeypatch):
    monkeypatch.setattr(staging, "DRIVER_ROWS", 2)
    monkeypatch.setattr(staging, "_has_checkpoints", lambda spark: False)
    target, arguments = str(tmp_path / "t"), {"format": "iceberg", "primary_key": "id"}

    planned = drift.write(spark.range(3), target, dry_run=True, **arguments)
    assert (planned.tables[0].rows_written, list(tmp_path.iterdir())) == (3, [])
    for rows in (spark.range(3), spark.range(2, 4), spark.range(3, 6)):
        drift.write(rows, target, **arguments).raise_for_failures()

    assert sorted(row["id"] for row in lake.read_rows("iceberg", target)) == [0, 1, 2, 3, 4, 5]
    assert list(Path(tmp_path, "_lakedrift_scratch").iterdir()) == []


@pytest.mark.parametrize(("count", "in_storage"), [(20_000, 0), (20_001, 1)])
def test_the_driver_has_room_for_all_that_a_small_batch_writes(spark, place, count, in_storage):
    scratch, held = place("files")
    with staging_in(scratch()):
        staged = staging.stage_and_sum(spark.range(count), {}, are_few=True)
        assert (staged.size, len(held())) == (count, in_storage)
