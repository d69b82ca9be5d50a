"""Prints figures as Markdown: ./run python -m benchmarks [WORK ...] [--scale 0.1]"""

import argparse
import tempfile
from pathlib import Path

from benchmarks.server import RememberingSandbox
from benchmarks.works import WORKS, Bench
from drift.spark.jars import cache_folder

_HEAD = ("Work", "Against", "Format", "Ours", "Other", "Ratio", "Server's CPU")


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("works", nargs="*", help=f"of {', '.join(WORKS)}; by default all")
    parser.add_argument("--scale", type=float, default=1.0, help="of rows, tables and runs")
    parser.add_argument("--format", choices=("delta", "iceberg"), action="append")
    parser.add_argument("--repeats", type=int, default=3, help="of a timing; the median counts")
    parser.add_argument("--fixtures", type=Path, default=cache_folder() / "benchmarks")
    arguments = parser.parse_args()
    if unknown := set(arguments.works) - set(WORKS):
        parser.error(f"no such work: {', '.join(unknown)}")
    print_row(*_HEAD)
    print_row(*["---"] * len(_HEAD))
    for name in arguments.works or WORKS:
        for format_ in arguments.format or ("delta", "iceberg"):
            with (
                RememberingSandbox(arguments.fixtures.absolute()) as box,
                tempfile.TemporaryDirectory(prefix="lakedrift-bench-") as home,
            ):
                bench = Bench(box, format_, Path(home), arguments.scale, arguments.repeats)
                for race in WORKS[name](bench):
                    ours, other = race.ours, race.other
                    ratio = f"{other.seconds / ours.seconds:.2f}"
                    share = f"{max(ours.server_share, other.server_share):.0%}"
                    print_row(race.work, race.against, format_, ours, other, ratio, share)


if __name__ == "__main__":
    main()
