"""Prints ratios and profiles as Markdown: ./run python -m benchmarks [WORK ...] [--scale 0.1]"""

import argparse
import tempfile
from pathlib import Path

from benchmarks import works
from benchmarks.bench import Bench
from benchmarks.server import RememberingSandbox
from drift.engine.jars import cache_folder

WORKS = {
    work.__name__: work
    for work in (works.idle, works.small, works.load, works.change, works.growth)
}
PROFILE = {
    "wall": ("start", "source", "compare", "target", "control table", "Python"),
    "processor": ("planning", "tasks", "compiling", "collecting", "Python"),
}


def print_row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_head(*names: str) -> None:
    print_row(*names)
    print_row(*["---"] * len(names))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("works", nargs="*", help=f"of {', '.join(WORKS)}; by default all")
    parser.add_argument("--scale", type=float, default=1.0, help="of rows, tables and runs")
    parser.add_argument("--format", choices=("delta", "iceberg"), action="append")
    parser.add_argument("--repeats", type=int, default=1, help="of each timing; the median counts")
    parser.add_argument("--fixtures", type=Path, default=cache_folder() / "benchmarks")
    arguments = parser.parse_args()
    if unknown := set(arguments.works) - set(WORKS):
        parser.error(f"no such work: {', '.join(unknown)}")
    formats = arguments.format or ("delta", "iceberg")
    for name in arguments.works or WORKS:
        print_head("Work", "Against", "Format", "Ours", "Other", "Ratio", "Server's CPU")
        profiles = {}
        with (
            RememberingSandbox(arguments.fixtures.absolute()) as box,
            tempfile.TemporaryDirectory(prefix="lakedrift-bench-") as folder,
        ):
            bench = Bench(box, lakes=Path(folder), scratch=Path(folder), repeats=arguments.repeats)
            bench.build_class_archive()
            for race in WORKS[name](bench, formats, arguments.scale):
                ours, other = race.ours, race.other
                profiles[race.work, race.format] = ours.profile
                print_row(
                    *(race.work, race.against, race.format),
                    *(f"{ours.seconds:.1f} s", f"{other.seconds:.1f} s"),
                    f"{other.seconds / ours.seconds:.2f}",
                    f"{max(ours.server_share, other.server_share):.0%}",
                )
        print()
        parts = [(clock, part) for clock, names in PROFILE.items() for part in names]
        print_head("Work", "Format", *(f"{part} ({clock})" for clock, part in parts))
        for race_name, profile in profiles.items():
            print_row(*race_name, *(f"{profile[clock].get(part, 0):.1f}" for clock, part in parts))
        print()


main()
