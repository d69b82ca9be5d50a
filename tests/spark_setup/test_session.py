import logging
from concurrent.futures import ThreadPoolExecutor

import pytest

from drift.spark.confs import temporary_conf
from drift.spark.session import open_session

TIMESTAMPS = "spark.sql.parquet.outputTimestampType"


def test_both_formats_and_both_drivers_are_loaded(spark, tmp_path):
    spark.range(3).write.format("delta").save(str(tmp_path / "delta"))
    iceberg = {
        "spark.sql.catalog.engine_test": "org.apache.iceberg.spark.SparkCatalog",
        "spark.sql.catalog.engine_test.type": "jdbc",
        "spark.sql.catalog.engine_test.uri": f"jdbc:sqlite:{tmp_path / 'catalog.db'}",
        "spark.sql.catalog.engine_test.warehouse": str(tmp_path / "iceberg"),
    }
    with temporary_conf(spark, iceberg):
        spark.range(2).writeTo("engine_test.db.numbers").create()
        assert spark.table("engine_test.db.numbers").count() == 2

    assert spark.read.format("delta").load(str(tmp_path / "delta")).count() == 3
    driver = "com.microsoft.sqlserver.jdbc.SQLServerDriver"
    assert spark.sql(f"SELECT reflect('java.lang.Class', 'forName', '{driver}')").first()[0]


def test_a_callers_session_is_left_as_it_was_found(spark):
    spark.conf.set("spark.sql.caseSensitive", "true")
    before = spark.conf.getAll
    try:
        with pytest.raises(ZeroDivisionError), open_session(spark, iceberg=True) as session:
            assert session is spark
            assert spark.conf.get("spark.sql.caseSensitive") == "false"
            assert spark.conf.get(TIMESTAMPS) == "TIMESTAMP_MICROS"
            raise ZeroDivisionError
        assert spark.conf.getAll == before
    finally:
        spark.conf.unset("spark.sql.caseSensitive")


def test_the_active_session_is_found_from_any_thread(spark):
    def application():
        with open_session(None, iceberg=False) as session:
            return session.conf.get("spark.app.id")

    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(application).result() == spark.conf.get("spark.app.id")


def test_overlapping_blocks_may_end_in_any_order(spark):
    first = temporary_conf(spark, {"spark.test.colour": "red"})
    second = temporary_conf(type(spark).active(), {"spark.test.colour": "blue"})

    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    assert spark.conf.get("spark.test.colour") == "blue"
    second.__exit__(None, None, None)
    assert spark.conf.get("spark.test.colour", None) is None


def test_an_inner_block_gives_back_the_outer_value(spark):
    with temporary_conf(spark, {"spark.test.colour": "red"}):
        with temporary_conf(spark, {"spark.test.colour": "blue"}):
            assert spark.conf.get("spark.test.colour") == "blue"
        assert spark.conf.get("spark.test.colour") == "red"


def test_a_refused_conf_is_skipped(spark):
    with temporary_conf(spark, {"spark.sql.extensions": "static", "spark.test.colour": "red"}):
        assert spark.conf.get("spark.test.colour") == "red"
        assert "Delta" in spark.conf.get("spark.sql.extensions")


def test_a_failed_query_logs_nothing(spark, caplog):
    with open_session(spark, iceberg=False):
        logging.getLogger("SQLQueryContextLogger").addHandler(caplog.handler)
        with pytest.raises(Exception, match="CAST_INVALID_INPUT"):
            spark.sql("SELECT CAST('private' AS int)").collect()
        logging.getLogger("SQLQueryContextLogger").removeHandler(caplog.handler)

    assert caplog.records == []
