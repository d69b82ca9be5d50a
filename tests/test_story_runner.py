"""The runner of the stories, with a stand-in for the sync so that no Spark starts."""

from pathlib import Path
from types import SimpleNamespace

import drift
from tests.support.story import AS_ON_A_LAPTOP, Lake, Script, play


def test_a_sync_that_raises_fails_only_the_stories_still_playing(sqlserver, tmp_path, monkeypatch):
    tables, synced = [], []
    broken, mistaken = RuntimeError("the second sync"), AssertionError("a story's own")

    def sync(settings, spark):
        synced.append(len(settings["data_retrieval"]["databases"][0]["tables"]))
        if len(synced) == 2:
            raise broken
        # After a result that is not ok, the runner adds no idle sync.
        results = [SimpleNamespace(table=t.full_name, ok=False) for t in tables]
        return SimpleNamespace(tables=results)

    def script(syncs, error=None):
        def steps(t):
            tables.append(t)
            for _ in range(syncs):
                yield
            if error:
                raise error

        return Script(steps, {}, None)

    monkeypatch.setattr(drift, "sync", sync)
    scripts = {"short": script(1), "bad": script(1, mistaken), "two": script(2), "three": script(3)}

    outcomes = play(Lake(None, sqlserver, "iceberg", str(tmp_path)), scripts)

    assert outcomes == {"short": None, "bad": mistaken, "two": broken, "three": broken}
    assert synced == [4, 2]


def test_an_error_before_the_first_sync_is_the_outcome_of_every_story(sqlserver, tmp_path):
    scripts = {"a": Script(lambda t: 1 / 0, {}, None), "b": Script(lambda t: iter(()), {}, None)}

    outcomes = play(Lake(None, sqlserver, "iceberg", str(tmp_path)), scripts)

    assert [type(outcomes[key]) for key in "ab"] == [ZeroDivisionError] * 2


def test_the_modules_that_stage_as_a_laptop_does_have_stories():
    """Otherwise a rename would take that way of staging out of the stories unnoticed."""
    files = Path(__file__).parent.rglob("test_*.py")

    assert set(AS_ON_A_LAPTOP) <= {file.stem for file in files if "@story(" in file.read_text()}
