"""Small tables share their statements, and none of them suffers for it."""

from contextlib import contextmanager
from decimal import Decimal
from types import SimpleNamespace

import pytest
from pyspark.sql import SparkSession

import drift
from drift.source.sqlserver.readers.watermark import RisingValue
from drift.spark.confs import temporary_conf
from tests.e2e.processes import settings_for
from tests.support.cluster import as_cluster
from tests.support.story import fine, new_database

A_GROUPS_READ = r"AS part, .* AS c0"
# In any other zone, as that of the tests, Delta checks each commit with a job of its own.
AS_IN_UTC = {"spark.databricks.delta.allFilesInCrc.verificationMode.forceOnNonUTC.enabled": "false"}


def sync_all(tables):
    run = drift.sync(tables[0].lake.settings(tables), spark=tables[0].spark)
    results = {result.table: result for result in run.tables}
    return [results[t.full_name] for t in tables]


@contextmanager
def counting(spark, box):
    def now():
        return spark.sparkContext._jsc.sc().dagScheduler().numTotalJobs(), box.logins["lakedrift"]

    cost, before = SimpleNamespace(), now()
    yield cost
    cost.jobs, cost.logins = (after - then for after, then in zip(now(), before, strict=True))


@pytest.mark.parametrize(
    ("fmt", "jobs_per_table"), [pytest.param("delta", 6, marks=pytest.mark.ci), ("iceberg", 2)]
)
def test_the_jobs_and_logins_of_a_run_in_a_catalog(
    fmt, jobs_per_table, spark, sqlserver, jdbc_catalog
):
    database, names = new_database(sqlserver), [f"T{n}" for n in range(12)]
    catalog = {"delta": "spark_catalog", "iceberg": "jdbc_lake"}[fmt]
    output = {"format": fmt, "catalog": catalog, "schema": f"s_{database}"}
    settings = settings_for(sqlserver, [database], output)
    settings["state"] = {"table": f"{catalog}.s_{database}.control"}
    by_column = {"T0": "stamp", "T1": "n"}
    settings["data_retrieval"]["databases"][0]["tables"] = [
        {"name": f"dbo.{name}"}
        | ({"read": "watermark", "watermark_column": by_column[name]} if name in by_column else {})
        for name in names
    ]
    for number, name in enumerate(names):
        own = f"c{number} decimal({number + 5},2), v varchar({number + 1})"
        sqlserver.run(
            database,
            f"CREATE TABLE {name} (id int PRIMARY KEY, n int, stamp rowversion, {own})",
            "EXEC sys.sp_cdc_enable_table @source_schema = N'dbo', @source_name = N'T2', "
            "@role_name = NULL"
            if name == "T2"
            else f"ALTER TABLE {name} ENABLE CHANGE_TRACKING",
            f"INSERT {name} (id, n) VALUES (1, 1), (2, 2)",
        )

    def sync():
        with (
            as_cluster(),
            temporary_conf(spark, AS_IN_UTC),
            counting(spark, sqlserver.sandbox) as cost,
        ):
            run = drift.sync(settings, spark=spark, on_event=lambda alert: None)
        return {table.status for table in run.tables}, cost

    def rows(name):
        table = spark.table(f"{catalog}.s_{database}.{database}_dbo_{name}")
        return sorted(map(tuple, table.select("id", "n").collect()))

    assert sync()[0] == {"ok"}
    assert rows("t5") == [(1, 1), (2, 2)]
    sqlserver.run(database, *(f"UPDATE {name} SET n = 3 WHERE id = 1" for name in names))

    statuses, cost = sync()

    # Spark 4.1 logs in three times for each of the five statements.
    assert (statuses, cost.logins) == ({"ok"}, 15)
    assert cost.jobs <= jobs_per_table * len(names) + 20
    # The caller's session had this table in its catalog's cache.
    assert [rows(name) for name in ("t0", "t1", "t2", "t5")] == [[(1, 3), (2, 2)]] * 4

    def idle_jobs(logins):
        """Every tenth commit to a Delta table makes a checkpoint, and a run commits twice."""
        runs = [sync() for _ in range(5)]
        assert [(statuses, cost.logins) for statuses, cost in runs] == [({"unchanged"}, logins)] * 5
        return sorted(cost.jobs for _, cost in runs)

    # Only a read shows that an integer watermark is idle. That takes two statements more.
    *usual, most = idle_jobs(logins=15)
    assert max(usual) <= 10
    assert most <= {"delta": 12, "iceberg": 10}[fmt]
    del settings["data_retrieval"]["databases"][0]["tables"][1]
    assert max(idle_jobs(logins=9)) <= 10


def test_the_callers_session_keeps_its_confs_and_stays_the_active_one(table):
    t = table("iceberg")
    t.create("id int PRIMARY KEY", "(1)")
    t.spark.range(1).collect()  # Delta sets two confs of its own at a session's first query.
    before = t.spark.conf.getAll

    fine(t.run(drift.sync))

    assert t.spark.conf.getAll == before
    assert SparkSession.active().conf.getAll == before


def test_like_types_of_different_tables_keep_their_own_values(table):
    columns = {
        "nchar(2)": ("N'a'", "a "),
        "nchar(4)": ("N'a'", "a   "),
        "binary(1)": ("0x01", b"\x01"),
        "binary(3)": ("0x01", b"\x01\x00\x00"),
        "varchar(5) COLLATE Cyrillic_General_CI_AS": ("N'Жук'", "Жук"),
        "varchar(5) COLLATE Greek_CI_AS": ("N'Ωμ'", "Ωμ"),
        "decimal(38,0)": ("9" * 38, int("9" * 38)),
        "decimal(38,38)": (f".{'9' * 38}", Decimal(f".{'9' * 38}")),
        "real": ("16777216", 16777216.0),
        "bigint": ("9007199254740993", 9007199254740993),
    }
    tables = [table("iceberg", f"T{n}") for n in range(len(columns))]
    for t, (type_, (value, _)) in zip(tables, columns.items(), strict=True):
        t.create(f"id int PRIMARY KEY, v {type_}", f"(1, {value})")

    for result in sync_all(tables):
        fine(result)

    assert [t.rows("v") for t in tables] == [[(value,)] for _, value in columns.values()]
    assert len(tables[0].reads()) == 1


def test_a_type_that_changes_under_a_groups_read_converts_no_other_tables_values(table):
    steady, altered = tables = [table("iceberg", name) for name in ("Steady", "Altered")]
    for t in tables:
        t.create("id int PRIMARY KEY, v nchar(2)", "(1, N'a')")
    sync_all(tables)
    for t in tables:
        t.sql("INSERT INTO {t} VALUES (2, N'b')")
    t.box.before_query(
        A_GROUPS_READ, lambda: altered.sql("ALTER TABLE {t} ALTER COLUMN v nchar(4)")
    )

    fine(sync_all(tables)[0])

    assert steady.rows() == [(1, "a "), (2, "b ")]
    fine(altered.run(drift.sync))
    assert altered.rows() == [(1, "a   "), (2, "b   ")]


def test_a_column_that_takes_anothers_name_under_a_groups_read_stays_out(table):
    t = table("iceberg", exclude_columns=["ssn"])
    t.create("id int PRIMARY KEY, note varchar(9), ssn varchar(9)", "(1, 'note', 'secret')")
    fine(t.run(drift.sync))
    t.sql("INSERT INTO {t} VALUES (2, 'note', 'secret')")

    def swap():
        for old, new in (("note", "x"), ("ssn", "note"), ("x", "ssn")):
            t.rename(old, new)

    t.box.before_query(A_GROUPS_READ, swap)
    t.run(drift.sync)

    assert "secret" not in str(t.rows())


def test_a_table_that_fails_or_has_a_long_value_leaves_its_group(table):
    plain, long = table("iceberg", "Plain"), table("iceberg", "Long")
    failing = table("iceberg", "Failing", where="10 / id > 0")
    tables = [plain, long, failing]
    for t in tables:
        t.create("id int PRIMARY KEY, v varchar(max)", "(1, 'a')")
    sync_all(tables)
    plain.sql("UPDATE {t} SET v = 'b'")
    long.sql("UPDATE {t} SET v = REPLICATE(CONVERT(varchar(max), 'x'), 16385)")
    failing.sql("INSERT INTO {t} VALUES (0, 'c')")

    results = sync_all(tables)

    assert [result.status for result in results] == ["ok", "ok", "failed"]
    assert (plain.rows(), long.rows()) == ([(1, "b")], [(1, "x" * 16385)])


def test_a_tie_that_changes_is_written_although_the_watermark_has_not_moved(table):
    t = table("iceberg", read="watermark", watermark_column="n")
    t.create("id int PRIMARY KEY, n int, v int", "(1, 1, 0), (2, 2, 0)", tracking=None)
    fine(t.run(drift.sync))
    assert (t.run(drift.sync).rows_read, t.rows()) == (0, [(1, 1, 0), (2, 2, 0)])

    t.sql("UPDATE {t} SET v = 7 WHERE id = 2")

    assert (t.run(drift.sync).rows_written, t.rows()) == (1, [(1, 1, 0), (2, 2, 7)])


@pytest.mark.parametrize("reader", ["change_tracking", "cdc"])
def test_changes_that_are_cleaned_up_just_before_they_are_counted_are_not_lost(table, reader):
    t = table("iceberg")
    t.create("id int PRIMARY KEY", "(1)", tracking=reader)
    other = table("iceberg", "Other")
    other.create("id int PRIMARY KEY", "(1)", tracking=reader)
    fine(t.run(drift.sync))
    t.sql("INSERT INTO {t} VALUES (2)")
    other.sql("INSERT INTO {t} VALUES (2)")
    clean_up = t.box.cleanup_cdc if reader == "cdc" else t.box.cleanup_change_tracking
    t.box.before_query("AS unread", lambda: clean_up(t.database))

    result = fine(t.run(drift.sync))

    assert ([event.kind for event in result.schema_update], t.rows()) == (
        ["reloaded"],
        [(1,), (2,)],
    )


def test_a_fault_of_ours_in_planning_one_table_fails_no_other(table, monkeypatch):
    good = table("iceberg", "Good")
    bad = table("iceberg", "Bad", read="watermark", watermark_column="id")
    for t in (good, bad):
        t.create("id int PRIMARY KEY", "(1)")
    monkeypatch.setattr(RisingValue, "next_position", lambda self, last: int("xxxx"))

    assert [result.status for result in sync_all([good, bad])] == ["ok", "failed"]


def test_a_plan_of_first_loads_logs_in_no_more_often_for_more_tables(table):
    tables = [table("iceberg", f"T{number}") for number in range(4)]
    for t in tables:
        t.create("id int PRIMARY KEY", "(1), (2)")

    def logins(some):
        with counting(t.spark, t.box) as cost:
            planned = drift.plan(t.lake.settings(some), spark=t.spark)
        assert [each.rows_written for each in planned.tables] == [2] * len(some)
        return cost.logins

    assert logins(tables) == logins(tables[:2])
