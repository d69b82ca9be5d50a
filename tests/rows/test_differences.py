import re

from drift.rows.differences import Differences
from drift.spark.confs import temporary_conf


def staged(spark, value):
    return Differences.staged(
        spark.range(3).selectExpr(f"{value} AS value", "'update' AS _drift_op")
    )


def test_only_light_differences_are_sent_to_every_task(spark, capsys):
    def join_of(differences):
        # Left to itself, Spark would broadcast any of these tiny sides.
        with temporary_conf(spark, {"spark.sql.autoBroadcastJoinThreshold": "-1"}):
            table = spark.range(3).selectExpr("string(id) AS _drift_op")
            table.join(differences.for_joining, "_drift_op").explain()
        return re.findall(r"\w+Join\b", capsys.readouterr().out)

    light, heavy = staged(spark, "'äb'"), staged(spark, "repeat('x', 12000000)")
    nested = staged(spark, "array(1)")

    assert [light.size, heavy.size, nested.size] == [123, 36_000_114, None]
    assert join_of(light) == ["BroadcastHashJoin"]
    assert join_of(heavy) == join_of(nested) == ["SortMergeJoin"]
