"""A file of ready-parsed classes, with which a local Spark starts seconds sooner.

Each JVM lists the classes that it loads. Once enough of them have come up twice, which shows that
this machine keeps its cache, a process in the background builds the archive for later starts.
A JVM ignores an archive that does not match its jars.
"""

import hashlib
import os
import re
import shutil
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from uuid import uuid4

from filelock import FileLock, Timeout

from drift.engine.jars import cache_folder
from drift.engine.java import Java

_ARCHIVE, _ARCHIVED, _ATTEMPT = "classes.jsa", "archived.txt", "attempt.txt"
_LOCK = "building.lock"
_CRASH = "crash.log"  # After one, whatever its cause, these jars go without an archive.
_LISTS_KEPT = 8
_WORTH_A_BUILD = 1000  # classes
_DAY = 24 * 3600
_UNUSED_DAYS = 14
# Lambdas are left out: Java 17 crashes on those of a signed jar, such as SQL Server's driver.
_ENTRY = re.compile(r"^([^#@\s]\S*)(?: id: \d+)?$|^(@lambda-form-invoker .*)$", re.MULTILINE)


def is_on(java: Java) -> bool:
    # Windows has no room for the class path on a command line.
    is_possible = os.name == "posix" and java.version >= 17
    return is_possible and os.environ.get("DRIFT_CLASS_ARCHIVE", "").lower() != "off"


def java_options(java: Java, class_path: Sequence[str]) -> list[str]:
    """For a JVM whose class path starts so. Starts a build if one is due, and never fails."""
    if not is_on(java) or any(map(os.path.isdir, class_path)):  # Java archives only from jars.
        return []
    try:
        folder = _home() / _fingerprint(java, class_path)
        is_syntax = re.search(r'["\\%]', str(folder))  # to Spark or to Java
        if is_syntax or (folder / _CRASH).exists():
            return []
        folder.mkdir(parents=True, exist_ok=True)
        own_list = folder / f"{uuid4().hex}.list"
        own_list.touch()
        if wanted := classes_due(folder):
            _start_build(java, class_path, folder, wanted)
    except OSError:
        return []
    options = [f'"-XX:DumpLoadedClassList={own_list}"']
    if (folder / _ARCHIVE).exists():
        options += [f'"-XX:SharedArchiveFile={folder / _ARCHIVE}"', "-Xlog:cds=off"]
        options += [f'"-XX:ErrorFile={folder / _CRASH}"']
    return options


def archives() -> list[Path]:
    return list(_home().glob(f"*/{_ARCHIVE}"))


def is_being_built() -> bool:
    try:
        with FileLock(_home() / _LOCK, blocking=False):
            return False
    except Timeout:
        return True


def _home() -> Path:
    return cache_folder().absolute() / "classes"


def _fingerprint(java: Java, class_path: Sequence[str]) -> str:
    paths = (Path(java.executable).resolve(), *map(Path, class_path))
    facts = [(str(path), path.exists() and path.stat().st_mtime_ns) for path in paths]
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:16]


def classes_due(folder: Path) -> list[str]:
    """What to archive now, if anything. Drops the oldest lists."""
    lists = sorted(folder.glob("*.list"), key=lambda path: path.stat().st_mtime)
    for path in lists[:-_LISTS_KEPT]:
        path.unlink(missing_ok=True)
    # A build is under way, or was ended along with its run, as the next one would be.
    if (attempt := folder / _ATTEMPT).exists():
        if time.time() - attempt.stat().st_mtime < _DAY:
            return []
        attempt.unlink()
    archived = _entries(folder / _ARCHIVED)
    seen = Counter(entry for path in lists[-_LISTS_KEPT:] for entry in _entries(path))
    new = [entry for entry, count in seen.items() if count > 1 and entry not in archived]
    return [*archived, *new] if len(new) >= _WORTH_A_BUILD else []


def _entries(path: Path) -> dict[str, None]:
    text = path.read_text(encoding="utf-8", errors="replace") if path.exists() else ""
    return dict.fromkeys(name or invoker for name, invoker in _ENTRY.findall(text))


def _start_build(java: Java, class_path: Sequence[str], folder: Path, wanted: list[str]) -> None:
    with (folder / _ATTEMPT).open("x", encoding="utf-8") as attempt:  # Of two starts, one wins.
        attempt.write("\n".join(wanted) + "\n")
    paths = os.pathsep.join(class_path)
    subprocess.Popen(
        [sys.executable, "-m", __name__, java.executable, paths, str(folder)],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )


def _build(executable: str, class_path: str, place: str) -> None:
    folder = Path(place)
    os.nice(19)
    for other in folder.parent.iterdir():
        with suppress(OSError):
            if other.is_dir() and time.time() - other.stat().st_mtime > _UNUSED_DAYS * _DAY:
                shutil.rmtree(other)
    draft = folder / "draft.jsa"
    java = (
        *(executable, "-Xmx1g", "-cp", class_path, f"-XX:SharedArchiveFile={draft}"),
        *(f"-XX:ErrorFile={folder / _CRASH}", "-XX:-CreateCoredumpOnCrash"),
    )
    dump = ("-Xshare:dump", f"-XX:SharedClassListFile={folder / _ATTEMPT}")
    # A JVM that refuses an archive goes without its own as well, and starts slower than before.
    try_out = ("-Xshare:on", "-version")
    with (folder / "build.log").open("wb") as log:
        for step in (dump, try_out):
            subprocess.run([*java, *step], stdout=log, stderr=log, check=True)
    draft.replace(folder / _ARCHIVE)
    (folder / _ATTEMPT).replace(folder / _ARCHIVED)


if __name__ == "__main__":
    with FileLock(_home() / _LOCK):
        _build(*sys.argv[1:])
