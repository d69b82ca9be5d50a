"""What real platforms do to a job, done to it in its own process."""

import re
import sys
import time

from drift.replication.executor import Executor
from drift.spark import stage as staging

SETTINGS = {
    "spark.sql.ansi.enabled",
    "spark.sql.files.maxPartitionBytes",
    "spark.sql.legacy.timeParserPolicy",
    "spark.sql.session.timeZone",
    "spark.sql.shuffle.partitions",
}
STATEMENTS = re.compile(
    r"\s*(SET|RESET|CACHE|UNCACHE|CLEAR|REFRESH|MSCK)\b|.*\binput_file_name", re.I
)


def lose_executors():
    """All of them, between reading a batch and writing it."""
    execute = Executor.execute

    def after_the_loss(self, *arguments, **options):
        from pyspark import SparkContext

        context = SparkContext.getOrCreate()._jsc.sc()
        lost = set(context.getExecutorIds().mkString(" ").split())
        for executor in lost:
            context.killAndReplaceExecutor(executor)
        while lost & set(context.getExecutorIds().mkString(" ").split()):
            time.sleep(0.1)
        return execute(self, *arguments, **options)

    Executor.execute = after_the_loss
    staging.DRIVER_ROWS = 2  # so that both ways of staging have their turn


def refuse_as_serverless():
    """Databricks' list of limitations, enforced on a Spark Connect client."""
    from pyspark.errors import AnalysisException
    from pyspark.sql.connect.catalog import Catalog
    from pyspark.sql.connect.conf import RuntimeConf
    from pyspark.sql.connect.dataframe import DataFrame
    from pyspark.sql.connect.session import SparkSession

    def refuse(owner, name, is_refused=lambda *arguments: True):
        real = getattr(owner, name)

        def call(self, *arguments, **options):
            # The client reads confs of its own, as that of Databricks may.
            is_ours = sys._getframe(1).f_globals["__name__"].startswith("drift.")
            if is_ours and is_refused(*arguments):
                raise AnalysisException(f"[NOT_SUPPORTED_WITH_SERVERLESS] {name}")
            return real(self, *arguments, **options)

        setattr(owner, name, call)

    for name in ("cache", "persist", "unpersist", "checkpoint", "localCheckpoint"):
        refuse(DataFrame, name)
    for name in ("createGlobalTempView", "createOrReplaceGlobalTempView"):
        refuse(DataFrame, name)
    for name in ("cacheTable", "uncacheTable", "clearCache", "refreshTable", "refreshByPath"):
        refuse(Catalog, name)
    for name in ("get", "set", "unset"):
        refuse(RuntimeConf, name, lambda key, *rest: key not in SETTINGS)
    refuse(SparkSession, "sql", lambda text, *rest: STATEMENTS.match(text))
    staging.DRIVER_ROWS = 2
