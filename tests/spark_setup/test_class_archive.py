import os

import pytest

from drift.errors import StartError
from drift.spark import class_archive
from drift.spark.jars import Spark
from drift.spark.java import Java


@pytest.fixture
def machine(monkeypatch, tmp_path):
    """A Spark, a Java and a class path, all of empty files, and an empty cache."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.delenv("DRIFT_CLASS_ARCHIVE")
    (tmp_path / "jars").mkdir()
    for name in ("java", "delta.jar", "jars/avro.jar", "jars/slf4j-api.jar"):
        (tmp_path / name).touch()
    java = Java(str(tmp_path / "java"), 17)
    return Spark(tmp_path, "4.1.4", "2.13"), java, str(tmp_path / "delta.jar")


@pytest.fixture
def archive(machine):
    found = class_archive.locate(*machine)
    found.path.parent.mkdir(parents=True)
    found.path.touch()
    return found


def test_looking_for_an_archive_writes_nothing(machine, tmp_path):
    assert class_archive.find(*machine) is None
    assert not (tmp_path / "cache").exists()


def test_an_archive_names_each_jar_once_and_ours_first(machine, archive, tmp_path):
    spark, java, _ = machine
    names = ["delta.jar", "jars/slf4j-api.jar", "jars/avro.jar"]

    assert archive.class_path.split(os.pathsep) == [str(tmp_path / name) for name in names]
    assert class_archive.find(spark, java, archive.class_path) == archive


@pytest.mark.parametrize("file", ["java", "delta.jar", "jars/avro.jar"])
def test_an_archive_serves_only_the_java_and_jars_it_was_built_for(
    machine, archive, tmp_path, file
):
    assert class_archive.find(*machine) == archive
    os.utime(tmp_path / file, (0, 0))
    assert class_archive.find(*machine) is None


def test_the_variable_turns_an_archive_off(machine, archive, monkeypatch):
    monkeypatch.setenv("DRIFT_CLASS_ARCHIVE", "OFF")
    assert class_archive.find(*machine) is None


def test_where_there_can_be_no_archive_the_error_says_why(machine, monkeypatch, tmp_path):
    spark, java, class_path = machine
    with pytest.raises(StartError, match="needs Java 17"):
        class_archive.locate(spark, Java(java.executable, 11), class_path)
    with pytest.raises(StartError, match="Java archives no folder"):
        class_archive.locate(spark, java, str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "100%"))
    with pytest.raises(StartError, match="Set XDG_CACHE_HOME"):
        class_archive.locate(*machine)


def test_a_failed_build_quotes_java_and_leaves_no_file(machine, archive, tmp_path):
    archive.path.unlink()
    (tmp_path / "java").write_text("#!/bin/sh\necho 'No space left.'\nexit 1\n")
    (tmp_path / "java").chmod(0o755)

    with pytest.raises(StartError, match=r"\(exit code 1\): No space left\."):
        class_archive.build(archive, "java/lang/Object\n")
    assert list(archive.path.parent.iterdir()) == []
