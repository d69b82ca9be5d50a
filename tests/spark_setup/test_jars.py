from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from drift.errors import StartError
from drift.spark.jars import Spark, coordinates_for, resolve


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """A Maven repository in a folder, holding org.example:tool:1.0, and an empty cache."""
    folder = tmp_path / "mirror/org/example/tool/1.0"
    folder.mkdir(parents=True)
    (folder / "tool-1.0.jar").write_text("classes")
    (folder / "tool-1.0.pom").write_text(
        "<project><groupId>org.example</groupId><artifactId>tool</artifactId>"
        "<version>1.0</version></project>"
    )
    monkeypatch.delenv("DRIFT_JARS", raising=False)
    monkeypatch.setenv("DRIFT_MAVEN_REPOSITORY", (tmp_path / "mirror").as_uri())
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return folder


@pytest.mark.parametrize(
    ("version", "scala", "delta", "iceberg"),
    [
        ("4.1.4", "2.13", "delta-spark_4.1_2.13", "iceberg-spark-runtime-4.1_2.13"),
        ("4.0.2", "2.13", "delta-spark_4.0_2.13", "iceberg-spark-runtime-4.0_2.13"),
        ("3.5.10", "2.12", "delta-spark_2.12", "iceberg-spark-runtime-3.5_2.12"),
    ],
)
def test_jars_follow_the_installed_spark(version, scala, delta, iceberg):
    chosen = coordinates_for(Spark(Path(), version, scala), iceberg=True)
    assert [each.split(":")[1] for each in chosen] == [delta, "mssql-jdbc", iceberg]


def test_an_unknown_spark_is_refused():
    with pytest.raises(StartError, match=r"Spark 3\.4\.1 is not supported"):
        coordinates_for(Spark(Path(), "3.4.1", "2.12"), iceberg=False)


@pytest.mark.jvm
def test_parallel_starts_share_one_download_that_lasts(mirror, capfd):
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(resolve, [["org.example:tool:1.0"]] * 2)
    (mirror / "tool-1.0.jar").unlink()

    assert first == second == resolve(["org.example:tool:1.0"])
    assert [jar.read_text() for jar in first] == ["classes"]
    assert capfd.readouterr().out == ""


@pytest.mark.jvm
def test_a_damaged_download_is_not_kept(mirror, tmp_path):
    (mirror / "tool-1.0.jar.sha1").write_text("0" * 40)
    with pytest.raises(StartError, match=r"Could not download org\.example:tool:1\.0"):
        resolve(["org.example:tool:1.0"])
    assert list((tmp_path / "cache/lakedrift/jars").iterdir()) == []


def test_a_folder_of_jars_replaces_maven(tmp_path, monkeypatch):
    monkeypatch.setenv("DRIFT_JARS", str(tmp_path))
    (tmp_path / "tool-1.1.jar").touch()

    assert resolve(["org.example:tool:1.0"]) == (tmp_path / "tool-1.1.jar",)
    with pytest.raises(StartError, match=r"has no jar for org\.example:other:1\.0"):
        resolve(["org.example:other:1.0"])
