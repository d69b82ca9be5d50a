from drift.batch.differences import Differences


def staged(spark, value):
    return Differences.staged(
        spark.range(3).selectExpr(f"{value} AS value", "'update' AS _drift_op")
    )


def test_only_light_differences_are_sent_to_every_task(spark):
    light, heavy = staged(spark, "'äb'"), staged(spark, "repeat('x', 12000000)")
    nested = staged(spark, "array(1)")

    assert [light.size, heavy.size, nested.size] == [123, 36_000_114, None]
    assert light.for_joining is not light.rows
    assert heavy.for_joining is heavy.rows
    assert nested.for_joining is nested.rows
