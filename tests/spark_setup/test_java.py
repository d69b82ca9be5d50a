import pytest

from drift.errors import StartError
from drift.spark.java import find_java


@pytest.fixture
def install_java(tmp_path, monkeypatch):
    monkeypatch.setenv("JAVA_HOME", str(tmp_path))

    def install(banner):
        program = tmp_path / "bin" / "java"
        program.parent.mkdir()
        program.write_text(f"#!/bin/sh\necho '{banner}' >&2\n")
        program.chmod(0o755)

    return install


@pytest.mark.parametrize(
    ("spark_version", "java", "expected"),
    [("4.1.4", "17.0.15", 17), ("4.0.1", "21", 21), ("3.5.6", "11.0.2", 11)],
)
def test_a_supported_java_is_found(install_java, spark_version, java, expected):
    install_java(f'openjdk version "{java}" 2025-04-15')
    assert find_java(spark_version).version == expected


REFUSED = {
    "too old": ('openjdk version "11.0.2"', "is Java 11"),
    "old numbering": ('java version "1.8.0_401"', "is Java 8"),
    "too new": ('openjdk version "25-ea"', "is Java 25"),
    "only a stub": ("Unable to locate a Java Runtime.", "does not run"),
}


@pytest.mark.parametrize(("banner", "expected"), REFUSED.values(), ids=list(REFUSED))
def test_a_wrong_java_gets_one_line(install_java, banner, expected):
    install_java(banner)
    with pytest.raises(
        StartError, match=rf"^Spark 4.1.4 needs Java 17 or 21, but .* {expected}.*$"
    ):
        find_java("4.1.4")


def test_no_java_at_all(tmp_path, monkeypatch):
    monkeypatch.delenv("JAVA_HOME", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(StartError, match="there is no java on PATH"):
        find_java("4.1.4")
