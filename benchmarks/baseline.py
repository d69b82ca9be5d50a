"""What a competent engineer writes by hand. Usage: baseline.py JOB_AS_JSON"""

import json
import os
import sys
from pathlib import Path
from typing import Any

from pyspark.sql import DataFrame, SparkSession


def start(job: dict[str, Any]) -> SparkSession:
    return (
        SparkSession.builder.config("spark.jars", ",".join(job["jars"]))
        .config("spark.sql.extensions", job["extensions"])
        .config(
            "spark.sql.catalog.spark_catalog", "org.apache.spark.sql.delta.catalog.DeltaCatalog"
        )
        .config("spark.sql.catalog.lake", "org.apache.iceberg.spark.SparkCatalog")
        .config("spark.sql.catalog.lake.type", "hadoop")
        .config("spark.sql.catalog.lake.warehouse", job["lake"])
        .config("spark.sql.shuffle.partitions", str(2 * (os.cpu_count() or 1)))
        .config("spark.driver.memory", "2g")
        .getOrCreate()
    )


def name_of(job: dict[str, Any], table: str) -> str:
    folder = f"{job['database']}.dbo.{table}"
    return f"delta.`{job['lake']}/{folder}`" if job["format"] == "delta" else f"lake.`{folder}`"


def sync(spark: SparkSession, job: dict[str, Any]) -> None:
    def read(sql: str) -> DataFrame:
        return spark.read.format("jdbc").options(**job["jdbc"], query=sql).load()

    for table in job["tables"]:
        saved, target = Path(job["lake"], f"{table}.position"), name_of(job, table)
        now = read("SELECT CHANGE_TRACKING_CURRENT_VERSION() AS v").collect()[0].v
        if not saved.exists():
            read(f"SELECT * FROM dbo.{table}").writeTo(target).using(job["format"]).create()
        else:
            others = ", ".join(f"t.{name}" for name in spark.table(target).columns[1:])
            changes = read(
                f"SELECT c.id, {others}, c.SYS_CHANGE_OPERATION AS op FROM CHANGETABLE(CHANGES "
                f"dbo.{table}, {saved.read_text()}) AS c LEFT JOIN dbo.{table} AS t ON t.id = c.id"
            ).cache()
            if changes.count():
                changes.createOrReplaceTempView("changes")
                spark.sql(
                    f"MERGE INTO {target} t USING changes s ON t.id = s.id "
                    "WHEN MATCHED AND s.op = 'D' THEN DELETE WHEN MATCHED THEN UPDATE SET * "
                    "WHEN NOT MATCHED AND s.op <> 'D' THEN INSERT *"
                )
        saved.write_text(str(now))


def main(job: dict[str, Any]) -> None:
    spark = start(job)
    if job["task"] == "sync":
        sync(spark, job)
    else:
        spark.sql(job["task"].format(t=name_of(job, job["tables"][0]), copy=name_of(job, "copy")))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
