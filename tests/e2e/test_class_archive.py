from pathlib import Path

import pytest

from drift.spark.jars import cache_folder
from tests.e2e import processes

ON = {"DRIFT_CLASS_ARCHIVE": "", "JAVA_TOOL_OPTIONS": ""}
SYNC_AND_SHOW_MAPPED_FILES = """
import drift, sys, pathlib
from drift.spark import session
assert drift.sync(sys.argv[1]).ok
print(pathlib.Path(f"/proc/{session._gateway.proc.pid}/maps").read_text())
"""
REFUSED = {
    "turned off": ({"DRIFT_CLASS_ARCHIVE": "off"}, "DRIFT_CLASS_ARCHIVE=off"),
    "own options": ({"JAVA_TOOL_OPTIONS": "-XX:+UseG1GC"}, "your -X options"),
}


@pytest.mark.jvm
@pytest.mark.parametrize(("env", "cause"), REFUSED.values(), ids=list(REFUSED))
def test_no_archive_is_built_that_a_sync_would_not_use(env, cause):
    assert cause in processes.drift("class-archive", "--json", env=ON | env).document(3)["error"]


@pytest.mark.slow
def test_the_command_builds_an_archive_that_a_sync_loads_from(table, tmp_path):
    t = table("iceberg")
    t.create("id int PRIMARY KEY, n int", "(1, 0)")
    settings = processes.saved(t.all_settings(), tmp_path / "settings.yaml")
    cache = tmp_path / "a cache/lakedrift"
    cache.mkdir(parents=True)
    (cache / "jars").symlink_to(cache_folder() / "jars")
    env = ON | {"XDG_CACHE_HOME": cache.parent}

    built = processes.drift("class-archive", "--json", env=env)

    built.assert_quiet()
    archive = Path(built.document()["path"])
    assert list(cache.glob("classes/*/*")) == [archive]
    assert built.document()["bytes"] == archive.stat().st_size > 100_000_000
    assert built.err.startswith(f"Building {archive}.")

    again = processes.drift("class-archive", "--json", env=env)

    assert (again.document(), again.err) == (built.document(), "")

    python = processes.DRIFT.with_name("python")
    synced = processes.run(python, "-c", SYNC_AND_SHOW_MAPPED_FILES, settings, env=env)

    assert str(archive) in synced.out, synced.err
    assert t.rows() == [(1, 0)]
