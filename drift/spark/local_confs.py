"""How a Spark on this machine is set up when lakedrift starts it. A caller's gets none of it."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from drift.spark import jars

JAVA_TUNING = (
    # A batch job minds no pauses, and Spark's many classes would set off full collections.
    "-XX:+UseParallelGC",
    "-XX:MetaspaceSize=256m",
    # A hundred times the default: loops over rows still reach the optimising compiler at once,
    # and Spark's planner, where it costs more than it saves, does not.
    "-XX:Tier4InvocationThreshold=500000",
    "-XX:Tier4MinInvocationThreshold=60000",
    "-XX:Tier4CompileThreshold=1500000",
    "-XX:Tier4BackEdgeThreshold=1000000",
)
_OPTION_CONFS = ("spark.driver.extraJavaOptions", "spark.driver.defaultJavaOptions")
_OPTION_VARIABLES = (
    *("JAVA_TOOL_OPTIONS", "JDK_JAVA_OPTIONS", "_JAVA_OPTIONS"),
    *("SPARK_SUBMIT_OPTS", "PYSPARK_SUBMIT_ARGS"),
)


def local_conf() -> dict[str, str]:
    return {
        "spark.master": "local[*]",
        "spark.driver.memory": os.environ.get("SPARK_DRIVER_MEMORY") or f"{_heap_megabytes()}m",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.sql.warehouse.dir": (jars.cache_folder().absolute() / "warehouse").as_uri(),
        "spark.sql.shuffle.partitions": str(2 * (os.cpu_count() or 1)),
        # With one part to a core, packing files leaves one over, which then runs alone.
        "spark.sql.files.minPartitionNum": str(3 * (os.cpu_count() or 1)),
        "spark.databricks.delta.snapshotPartitions": "1",
        "spark.sql.sources.parallelPartitionDiscovery.parallelism": "4",
        # Staged rows have no known size, so a join of two single partitions would shuffle them.
        "spark.sql.maxSinglePartitionBytes": f"{2**63 - 1}b",
        # Every sort and every join takes a page at least, of 64 MB by default.
        "spark.buffer.pageSize": "8m",
        # One merge makes more classes than the default of 100, so none would be used twice.
        "spark.sql.codegen.cache.maxEntries": "1000",
        "spark.sql.artifact.isolation.enabled": "false",
        # These serve only Spark's UI and error messages that are never shown.
        "spark.ui.enabled": "false",
        "spark.sql.ui.explainMode": "simple",
        "spark.python.sql.dataFrameDebugging.enabled": "false",
    }


def _heap_megabytes() -> int:
    """Half of the machine or the container, within 1 to 8 GB."""
    limits = []
    with suppress(AttributeError, OSError, ValueError):
        limits.append(os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"))
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):
            limits.append(int(Path("/sys/fs/cgroup", name).read_text()))
    return max(1024, min(8192, min(limits, default=4 << 30) >> 21))


def is_java_tuned(given: Mapping[str, str], spark: jars.Spark) -> bool:
    """Whether the user has JVM options of their own.

    Ours could clash: Java refuses two collectors, and an agent crashes it on a class archive.
    """
    texts = [given.get(key, "") for key in _OPTION_CONFS]
    texts += [os.environ.get(name, "") for name in _OPTION_VARIABLES]
    for name in ("spark-env.sh", "java-opts"):
        with suppress(OSError):
            text = (spark.conf_folder / name).read_text(encoding="utf-8", errors="replace")
            texts += [line for line in text.splitlines() if not line.lstrip().startswith("#")]
    return any(re.search(r"""(^|[\s"'=])(-X|-agent|-javaagent|@)""", text) for text in texts)
