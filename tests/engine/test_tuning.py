import os
import time

import pytest

from drift.engine import class_archive
from drift.engine.java import Java
from drift.engine.session import launch_conf

OPTIONS = "spark.driver.extraJavaOptions"
JAVA = Java("/no/such/java", 17)
MANY = [f"org/example/C{number}" for number in range(1000)]


@pytest.fixture
def options(monkeypatch, tmp_path):
    monkeypatch.setenv("SPARK_CONF_DIR", str(tmp_path))
    for name in ("JAVA_TOOL_OPTIONS", "JDK_JAVA_OPTIONS", "_JAVA_OPTIONS", "SPARK_SUBMIT_OPTS"):
        monkeypatch.delenv(name, raising=False)
    return lambda given, **more: launch_conf(given, iceberg=False, verbose=True, **more).get(
        OPTIONS, ""
    )


@pytest.fixture
def cache(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.delenv("DRIFT_CLASS_ARCHIVE")
    return tmp_path / "lakedrift/classes"


@pytest.mark.jvm
def test_a_local_jvm_is_tuned_for_its_work(options):
    assert "-XX:+UseParallelGC" in options({OPTIONS: "-Duser.timezone=UTC"})
    assert options({OPTIONS: "-Da=b"}).endswith(" -Da=b")
    assert "TieredStopAtLevel" not in options({})
    assert "TieredStopAtLevel" in options({}, brief=True)
    assert options({"spark.master": "yarn"}) == ""


@pytest.mark.jvm
def test_a_users_jvm_options_stand_alone(options, monkeypatch, tmp_path):
    assert options({OPTIONS: "-XX:+UseG1GC"}) == "-XX:+UseG1GC"
    assert options({"spark.driver.defaultJavaOptions": "-javaagent:apm.jar"}) == ""
    (tmp_path / "spark-env.sh").write_text('# SPARK_SUBMIT_OPTS="-XX:+UseG1GC"')
    assert options({}) != ""
    (tmp_path / "spark-env.sh").write_text('SPARK_SUBMIT_OPTS="-XX:+UseG1GC"')
    assert options({}) == ""
    (tmp_path / "spark-env.sh").unlink()
    monkeypatch.setenv("JAVA_TOOL_OPTIONS", "-XX:+UseSerialGC")
    assert options({}) == ""


def test_classes_are_archived_once_many_have_come_up_twice(tmp_path):
    noise = ["# NOTE", "@lambda-proxy a/B run", "a/Generated id: 3 super: 0 source: a.jar"]
    (tmp_path / "1.list").write_text("\n".join([*noise, *MANY, "only/Once"]))
    assert class_archive.classes_due(tmp_path) == []

    numbered = (f"{name} id: {number}" for number, name in enumerate(MANY))
    (tmp_path / "2.list").write_text("\n".join([*noise, *numbered]))
    assert class_archive.classes_due(tmp_path) == MANY

    (tmp_path / "archived.txt").write_text("old/One\n")
    assert class_archive.classes_due(tmp_path) == ["old/One", *MANY]
    (tmp_path / "archived.txt").write_text(MANY[0])
    assert class_archive.classes_due(tmp_path) == []


def test_an_unfinished_build_is_tried_again_after_a_day_and_lists_do_not_pile_up(tmp_path):
    for number in range(12):
        (tmp_path / f"{number}.list").write_text("\n".join(MANY))
    (attempt := tmp_path / "attempt.txt").touch()
    assert class_archive.classes_due(tmp_path) == []
    assert len(list(tmp_path.glob("*.list"))) == 8

    os.utime(attempt, (0, time.time() - 25 * 3600))
    assert class_archive.classes_due(tmp_path) == MANY


def test_an_archive_serves_only_its_own_jars_and_only_until_a_crash(cache, tmp_path):
    def is_used():
        return "SharedArchiveFile" in " ".join(class_archive.java_options(JAVA, [str(jar)]))

    (jar := tmp_path / "a.jar").touch()
    assert not is_used()
    (folder,) = cache.iterdir()
    (folder / "classes.jsa").touch()
    assert is_used()

    (folder / "crash.log").touch()
    assert not is_used()
    (folder / "crash.log").unlink()
    os.utime(jar, (0, 0))
    assert not is_used()


def test_a_cache_that_cannot_be_written_costs_only_the_archive(cache):
    cache.parent.write_text("a file")
    assert class_archive.java_options(JAVA, []) == []
