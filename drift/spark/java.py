"""Find the Java that Spark will use, and refuse early one that it cannot run on."""

import os
import re
import shutil
import subprocess
from dataclasses import dataclass

from drift.errors import StartError


@dataclass(frozen=True)
class Java:
    executable: str
    version: int


def find_java(spark_version: str) -> Java:
    """Look where Spark's own scripts look: in JAVA_HOME, or else on PATH."""
    # Spark 3.5 also runs on Java 8, but the SQL Server driver does not.
    oldest, newest = (11, 17) if spark_version.startswith("3.") else (17, 21)
    needs = f"Spark {spark_version} needs Java {oldest} or {newest}"
    remedy = "Install one and point JAVA_HOME at it."

    home = os.environ.get("JAVA_HOME")
    executable = shutil.which("java", path=os.path.join(home, "bin") if home else None)
    if executable is None:
        found = f"JAVA_HOME ({home}) has no bin/java" if home else "there is no java on PATH"
        raise StartError(f"{needs}, but {found}. {remedy}")

    if (version := _version_of(executable)) is None:
        raise StartError(f"{needs}, but {executable} does not run. {remedy}")
    if not oldest <= version <= newest:
        raise StartError(f"{needs}, but {executable} is Java {version}. {remedy}")
    return Java(executable, version)


def _version_of(executable: str) -> int | None:
    try:
        answer = subprocess.run(
            [executable, "-version"], capture_output=True, text=True, errors="replace", timeout=60
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    # Java 8 calls itself 1.8.
    match = re.search(r'version "(?:1\.)?(\d+)', answer.stderr + answer.stdout)
    return int(match[1]) if match else None
