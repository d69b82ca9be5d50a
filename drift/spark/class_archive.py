"""A file of ready-parsed classes, with which a local Spark starts seconds sooner."""

import hashlib
import os
import re
import subprocess
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from drift.errors import StartError
from drift.spark.jars import Spark, cache_folder
from drift.spark.java import Java

# Lambdas are left out: Java 17 crashes on those of a signed jar, such as SQL Server's driver.
_ENTRY = re.compile(r"^([^#@\s]\S*)(?: id: \d+)?$|^(@lambda-form-invoker .*)$", re.MULTILINE)


@dataclass(frozen=True)
class ClassArchive:
    path: Path
    java: Java
    class_path: str  # It serves only a JVM whose class path starts so.


def find(spark: Spark, java: Java, class_path: str) -> ClassArchive | None:
    with suppress(StartError, OSError):
        if (archive := locate(spark, java, class_path)).path.exists():
            return archive
    return None


def locate(spark: Spark, java: Java, class_path: str) -> ClassArchive:
    """Where the archive for this Java and these jars belongs. Raises if there can be none."""
    home, extra = cache_folder().absolute() / "classes", class_path.split(os.pathsep)
    if os.environ.get("DRIFT_CLASS_ARCHIVE", "").lower() == "off":
        raise StartError("DRIFT_CLASS_ARCHIVE=off turns the class archive off. Unset it.")
    # Windows has no room for the class path on a command line.
    if os.name != "posix" or java.version < 17:
        raise StartError("A class archive needs Java 17 or later, on Linux or macOS.")
    if any(map(os.path.isdir, extra)):
        raise StartError("Java archives no folder. Name only jars in spark.driver.extraClassPath.")
    if re.search(r'["\\%]', str(home)):
        raise StartError(f'Java cannot use a path with ", \\ or %: {home}. Set XDG_CACHE_HOME.')
    # Spark's jars must come before its conf folder, each once, and like its launcher, slf4j first.
    own = sorted(map(str, spark.home.absolute().glob("jars/*.jar")))
    jars = dict.fromkeys([*extra, *sorted(own, key=lambda jar: "slf4j-api" not in jar)])
    # A JVM that refuses an archive goes without its own as well, so it must get none that is stale.
    files = (Path(java.executable).resolve(), *map(Path, jars))
    facts = [(str(file), file.exists() and file.stat().st_mtime_ns) for file in files]
    fingerprint = hashlib.sha256(repr(facts).encode()).hexdigest()[:16]
    return ClassArchive(home / fingerprint / "classes.jsa", java, os.pathsep.join(jars))


def build(archive: ClassArchive, loaded: str) -> None:
    """Archive the classes that a JVM has listed for -XX:DumpLoadedClassList."""
    with tempfile.TemporaryDirectory(dir=archive.path.parent, prefix=".partial-") as scratch:
        entries = dict.fromkeys(name or invoker for name, invoker in _ENTRY.findall(loaded))
        Path(scratch, "classes.txt").write_text("\n".join(entries) + "\n", encoding="utf-8")
        java = (
            *(archive.java.executable, "-Xmx1g", "-cp", archive.class_path),
            *(f"-XX:SharedArchiveFile={scratch}/draft.jsa", f"-XX:ErrorFile={scratch}/crash.log"),
        )
        dump = ("-Xshare:dump", f"-XX:SharedClassListFile={scratch}/classes.txt")
        try_out = ("-Xshare:on", "-version")
        for step in (dump, try_out):
            done = subprocess.run([*java, *step], capture_output=True, text=True, errors="replace")
            if done.returncode:
                said = " ".join((done.stdout + done.stderr).splitlines()[-3:])
                raise StartError(
                    f"Java could not build the class archive (exit code {done.returncode}): {said} "
                    "Check that 1 GB of memory and 300 MB of disk are free, or go without it."
                )
        Path(scratch, "draft.jsa").replace(archive.path)
