"""Prints a Markdown table of ratios: ./run python -m benchmarks [WORK ...] [--scale 0.1]"""

import argparse
import secrets
import tempfile
from pathlib import Path

from benchmarks import works
from benchmarks.bench import Bench
from benchmarks.server import RememberingSandbox

WORKS = {work.__name__: work for work in (works.large, works.small, works.idle, works.growth)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("works", nargs="*", help=f"of {', '.join(WORKS)}; by default all")
    parser.add_argument("--scale", type=float, default=1.0, help="of rows, tables and runs")
    parser.add_argument("--format", choices=("delta", "iceberg"), action="append")
    arguments = parser.parse_args()
    if unknown := set(arguments.works) - set(WORKS):
        parser.error(f"no such work: {', '.join(unknown)}")
    print("| Work | Against | Format | Ours | The other | Its time over ours | Server's CPU |")
    print("|---|---|---|---|---|---|---|")
    for name in arguments.works or WORKS:
        with (
            RememberingSandbox(password=secrets.token_hex(), log_queries=False) as box,
            tempfile.TemporaryDirectory(prefix="lakedrift-bench-") as folder,
        ):
            rows = WORKS[name](
                Bench(box, Path(folder)), arguments.format or ("delta", "iceberg"), arguments.scale
            )
            for title, format_, ours, other in rows:
                share = max(ours.server_share, other.server_share)
                print(
                    f"| {title} | {format_} | {ours.seconds:.1f} s | {other.seconds:.1f} s | "
                    f"{other.seconds / ours.seconds:.2f} | {share:.0%} |",
                    flush=True,
                )


main()
