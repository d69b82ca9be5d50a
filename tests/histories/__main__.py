"""Plays many random histories in batches, in a Spark that is tuned for tables of a few rows."""

import argparse
import json
import os
import sys
import tempfile
import time
import traceback
from collections import Counter
from contextlib import nullcontext
from pathlib import Path

from drift.sandbox import Sandbox
from drift.spark.jars import POSTGRES_JDBC
from drift.spark.session import build_local
from tests.histories.drawing import draw
from tests.histories.playing import Stage
from tests.support.postgres import open_postgres
from tests.support.sqlserver import SqlServer

JAVA = "-Duser.timezone=America/New_York -XX:+UseSerialGC -XX:ReservedCodeCacheSize=512m -Xms3g"
CONF = {
    "spark.master": "local[2]",
    "spark.driver.memory": "4g",
    "spark.sql.shuffle.partitions": "1",
    "spark.sql.files.minPartitionNum": "1",
    # Compiling code, or planning twice, takes far longer than five rows do.
    "spark.sql.codegen.wholeStage": "false",
    "spark.sql.codegen.factoryMode": "NO_CODEGEN",
    "spark.sql.adaptive.enabled": "false",
    "spark.sql.constraintPropagation.enabled": "false",
    "spark.broadcast.compress": "false",
    "spark.buffer.pageSize": "1m",
    "spark.sql.ui.retainedExecutions": "10",
    "spark.ui.retainedJobs": "10",
    "spark.ui.retainedStages": "10",
}


def main():
    options = _options()
    numbers = options.only or range(options.first, options.first + options.histories)
    batches = [numbers[at : at + options.batch] for at in range(0, len(numbers), options.batch)]
    folder = Path(options.out or tempfile.mkdtemp(prefix="histories"))
    folder.mkdir(parents=True, exist_ok=True)
    # The optimising compiler takes minutes to earn what it costs.
    is_short = len(numbers) < 500
    flags = [JAVA, *["-XX:TieredStopAtLevel=1"] * is_short, options.java]
    java = {"spark.driver.extraJavaOptions": " ".join(flags)}
    spark = build_local(iceberg=True, packages=[POSTGRES_JDBC], conf=CONF | java)
    total = Counter()

    def tell(text):
        print(text, end="\n\n", flush=True)
        with (folder / "report.txt").open("a", errors="backslashreplace") as file:
            file.write(f"{text}\n\n")

    for batch in batches:
        done = folder / f"{options.format}-{options.seed}-{batch[0]}-{batch[-1]}.json"
        if not done.exists():
            counts = _play(spark, options, batch, tell)
            tell(f"{done.stem}: {_outcomes(counts)}")
            if counts["batches that broke"]:
                total += counts
                continue
            done.write_text(json.dumps(counts, indent=1, sort_keys=True))
        total += json.loads(done.read_text())
    summary = "".join(f"{count:7} {name}\n" for name, count in sorted(total.items()))
    (folder / f"counts-{options.format}-{options.seed}-{numbers[0]}.txt").write_text(summary)
    print(f"{summary}The faults and the counts are in {folder}")
    return bool(total["ended: fault"] or total["batches that broke"])


def _play(spark, options, numbers, tell):
    """On a server and a lake of its own, so that a late batch is as quick as the first."""
    started = time.monotonic()
    with (
        Sandbox(password="Pw1-histories", log_queries=False) as box,
        tempfile.TemporaryDirectory() as path,
        open_postgres() if options.format == "postgres" else nullcontext(),
    ):
        server = SqlServer(box.host, box.port, box.user, "Pw1-histories", box)
        stage = Stage(spark, server, options.format, path, tell)
        try:
            stage.play([draw(options.seed, number) for number in numbers])
        except Exception:
            stage.counts["batches that broke"] += 1
            tell(traceback.format_exc())
    stage.counts["seconds"] = round(time.monotonic() - started)
    return stage.counts


def _outcomes(counts):
    return {n: c for n, c in sorted(counts.items()) if not n.startswith(("drawn", "event"))}


def _options():
    parser = argparse.ArgumentParser(prog="python -m tests.histories", description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--format", choices=["iceberg", "delta", "postgres"], default="iceberg")
    parser.add_argument("--histories", type=int, default=100, help="how many")
    parser.add_argument("--first", type=int, default=0, help="the first one's number")
    parser.add_argument("--only", type=int, nargs="+", help="just the histories of these numbers")
    parser.add_argument("--batch", type=int, default=100, help="histories that share their syncs")
    parser.add_argument("--out", help="a folder for the report; batches that it has are skipped")
    parser.add_argument("--java", default="", help="more options for the JVM")
    return parser.parse_args()


if __name__ == "__main__":
    os.environ["DRIFT_CLASS_ARCHIVE"] = "off"
    sys.stdout.reconfigure(errors="backslashreplace")
    sys.exit(main())
