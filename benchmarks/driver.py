"""What runs in the process of a warm session, as a notebook's cells do."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest.mock import patch

import psutil
from pyspark.sql import SparkSession

import drift
from benchmarks import baseline
from benchmarks.races import Timing, median


@dataclass(frozen=True)
class Cost:
    seconds: float
    cpu_seconds: float
    jobs: int


def start(confs: dict[str, str]) -> None:
    os.environ |= {"TZ": "UTC", "SPARK_LOCAL_IP": "127.0.0.1"}
    os.dup2(2, 1)  # Standard output is for the figures.
    baseline.start(confs).sparkContext.setLogLevel("OFF")
    # Batches are staged as on a cluster, where an executor can be lost.
    patch("drift.spark.stage.is_one_process", return_value=False).start()


def timed(work: Callable[..., Any], *arguments: Any) -> Cost:
    before = _readings()
    work(*arguments)
    return Cost(*(now - then for now, then in zip(_readings(), before, strict=True)))


def _readings() -> tuple[float, float, int]:
    """The processor time is that of Python, the JVM and its Python workers."""
    processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
    jobs = SparkSession.active().sparkContext._jsc.sc().dagScheduler().numTotalJobs()
    return time.monotonic(), sum(sum(each.cpu_times()[:4]) for each in processes), jobs


def ours(settings: dict[str, Any]) -> None:
    """With alerts on, as for anyone who has a pager."""
    result = drift.sync(settings, spark=SparkSession.active(), on_event=lambda alert: None)
    result.raise_for_failures()


@dataclass(frozen=True)
class Stretch:
    first: float  # when its first turn began
    last: float  # and its last
    turn: Timing  # the median
    left: str  # what the driver and the control table have at its end


class _Enough(Exception):
    pass


def turns(
    settings: dict[str, Any], control: Path, size: int, stretches: int, warm_ups: int
) -> list[Stretch]:
    """One loop with no pause, in stretches of `size` turns."""
    found, starts, costs = list[Stretch](), list[float](), list[Timing]()
    before, started = _readings(), time.time()

    def note(result: drift.RunResult) -> None:
        nonlocal before, started, warm_ups
        result.raise_for_failures()
        assert not result.warnings, result.warnings
        seconds, cpu_seconds, jobs = (
            now - then for now, then in zip(_readings(), before, strict=True)
        )
        if (warm_ups := warm_ups - 1) < 0:
            starts.append(started)
            costs.append(Timing(seconds, cpu_seconds, int(jobs), 0))
        if len(costs) == size:
            left = (
                f"at worst {max(each.seconds for each in costs):.1f} s; {_left(settings, control)}"
            )
            found.append(Stretch(starts[0], starts[-1], median(costs), left))
            starts.clear()
            costs.clear()
        if len(found) == stretches:
            raise _Enough
        before, started = _readings(), time.time()

    with suppress(_Enough):
        spark = SparkSession.active()
        drift.sync(settings, spark=spark, on_event=lambda alert: None, loop=0, on_result=note)
    return found


def _left(settings: dict[str, Any], control: Path) -> str:
    spark, table = SparkSession.active(), settings["state"]["table"]
    spark.catalog.refreshTable(table)
    in_use = spark.table(table).selectExpr("input_file_name()").distinct().count()
    stored = sum(file.suffix != ".crc" for file in control.rglob("*.*"))
    return f"{megabytes():.0f} MB; the control table reads {in_use} files, and stores {stored:,}"


def verify(settings: dict[str, Any], by_value: bool) -> None:
    """The sandbox hashes slowly, and one query waits for another."""
    settings["source"]["query_timeout"] = 3600
    result = drift.verify(settings, spark=SparkSession.active(), by_value=by_value)
    result.raise_for_failures()
    assert not result.warnings, result.warnings


def loop(jobs: list[dict[str, Any]]) -> None:
    for job in jobs:
        baseline.sync(SparkSession.active(), job)


def sql(*statements: str) -> None:
    for statement in statements:
        SparkSession.active().sql(statement)


def megabytes() -> float:
    """The JVM's heap after a full collection, and Python's resident memory."""
    jvm = SparkSession.active()._jvm
    for _ in range(3):  # Spark's cleaner frees what the collection before it has found.
        jvm.System.gc()
        time.sleep(1)
    runtime = jvm.Runtime.getRuntime()
    return (runtime.totalMemory() - runtime.freeMemory() + psutil.Process().memory_info().rss) / 1e6
