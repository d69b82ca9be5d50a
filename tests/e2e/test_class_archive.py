import time

import pytest

from drift.engine.jars import cache_folder
from tests.e2e import processes


@pytest.mark.slow
def test_the_third_start_builds_an_archive_that_later_ones_load_from(table, tmp_path):
    t = table("iceberg")
    t.create("id int PRIMARY KEY, n int", "(1, 0)")
    settings = processes.saved(t.all_settings(), tmp_path / "settings.yaml")
    cache = tmp_path / "a cache/lakedrift"
    cache.mkdir(parents=True)
    (cache / "jars").symlink_to(cache_folder() / "jars")
    env = {"XDG_CACHE_HOME": cache.parent, "DRIFT_CLASS_ARCHIVE": ""}
    command = (processes.DRIFT, "sync", "-c", settings)

    for _ in range(2):
        assert processes.run(*command, env=env).code == 0
    assert list(cache.glob("classes/*/attempt.txt")) == []
    with processes.started(*command, env=env) as third:
        assert third.wait() == 0
        deadline = time.monotonic() + 600
        while not list(cache.glob("classes/*/archived.txt")) and time.monotonic() < deadline:
            time.sleep(1)

    t.sql("UPDATE {t} SET n = 1")
    probe = (
        "import drift, sys, pathlib; from drift.engine import session\n"
        "assert drift.sync(sys.argv[1]).ok\n"
        "print(pathlib.Path(f'/proc/{session._gateway.proc.pid}/maps').read_text())"
    )
    ended = processes.run(processes.DRIFT.with_name("python"), "-c", probe, settings, env=env)
    assert str(cache / "classes") in ended.out, ended.err
    assert t.rows() == [(1, 1)]
