"""The checks on values that are sent to PostgreSQL, which differ by Spark's version."""

import pytest

from drift.target.postgres.transfer import _exact


@pytest.mark.parametrize("is_spark_3", [True, False], ids=["3", "4"])
def test_text_passes_unless_it_is_not_utf8(spark, is_spark_3):
    def sent(value):
        rows = spark.sql(f"SELECT CAST({value} AS string) AS `a b`")
        return rows.selectExpr(_exact("`a b`", "a b", "string", is_spark_3=is_spark_3)).first()[0]

    assert sent("'Größe'") == "Größe"
    with pytest.raises(Exception, match="a b has text that is not UTF-8"):
        sent("X'61FF'")
