"""Stores lakes as this version writes them: ./run python -m tests.formats.write_archive NAME

Add an archive whenever what is stored changes. Never write an existing one again.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import drift
from tests.formats.archive import folder_in, pack
from tests.formats.source import change, loaded_source, settings_of, tables
from tests.support.kills import Fate, Point, killing
from tests.support.story import BOTH

# After a note and its flush: the swap is half done, and the append is made but not recorded.
INTERRUPTED = {"Swapped": Point(4), "Logged": Point(3)}


def write_archive(archive):
    with TemporaryDirectory() as parent, loaded_source() as server:
        folder = folder_in(parent)
        lakes = [tables(server, None, fmt, folder) for fmt in BOTH]
        for lake in lakes:
            drift.sync(settings_of(lake)).raise_for_failures()
        change(server)
        for lake in lakes:
            with killing({lake[name].full_name: Fate(at) for name, at in INTERRUPTED.items()}):
                drift.sync(settings_of(lake))
        pack(folder, archive)


if __name__ == "__main__":
    write_archive(Path(__file__).with_name(f"{sys.argv[1]}.tar.xz"))
