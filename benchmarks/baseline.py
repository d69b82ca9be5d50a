"""The loop that a competent engineer writes by hand. Usage: baseline.py JOB_AS_JSON"""

import json
import sys
from pathlib import Path
from typing import Any

from pyspark.sql import DataFrame, SparkSession


def start(confs: dict[str, str]) -> SparkSession:
    return SparkSession.builder.config(map=confs).getOrCreate()


def sync(spark: SparkSession, job: dict[str, Any]) -> None:
    def read(sql: str) -> DataFrame:
        return spark.read.format("jdbc").options(**job["jdbc"], dbtable=f"({sql}) q").load()

    for table, target in job["targets"].items():
        saved = Path(job["positions"], f"{table}.position")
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
            changes.unpersist()
        saved.parent.mkdir(parents=True, exist_ok=True)
        saved.write_text(str(now))


if __name__ == "__main__":
    given = json.loads(sys.argv[1])
    sync(start(given["confs"]), given)
