"""A kill before and after every commit: the next run ends as if there had been none.

A table that nobody kills shows which commits a kind of work makes. Then one table is killed at
each point between them, all in one sync.
"""

import pytest

import drift
from tests.crashes.kinds import KINDS, recorded_events
from tests.support.kills import Fate, killing, points
from tests.support.story import Lake, new_database

QUICK = ("first_load", "merge", "append")
IN_CI = (*QUICK, "migration", "history")
CASES = [
    *(pytest.param("iceberg", k, marks=[] if k in QUICK else [pytest.mark.slow]) for k in KINDS),
    *(
        pytest.param("delta", k, marks=pytest.mark.ci if k in IN_CI else pytest.mark.slow)
        for k in KINDS
    ),
    *(pytest.param("postgres", k, marks=pytest.mark.slow) for k in KINDS),
]


def sync(place, tables):
    run = drift.sync(place.settings(tables), spark=place.spark)
    return {result.table: result for result in run.tables}


def play(place, database, plans):
    """Load, change, and sync to its fate a table for each (kind's name, fate)."""
    tables = {
        KINDS[name].table(place, database, f"{name}_{i:02}{'k' * bool(fate.point)}_"): (name, fate)
        for i, (name, fate) in enumerate(plans)
    }
    if loaded := [t for t, (name, _) in tables.items() if KINDS[name].is_loaded_before]:
        assert [each.error for each in sync(place, loaded).values() if each.error] == []
    for t, (name, _) in tables.items():
        t.sql(*KINDS[name].change)
    with killing({t.full_name: fate for t, (_, fate) in tables.items()}):
        sync(place, tables)
    return tables


@pytest.fixture(scope="module")
def recovered(request, spark, sqlserver, tmp_path_factory):
    """For a format: its tables, the two runs after the kill, and the recorded events."""

    def kill_and_recover(fmt):
        if fmt == "postgres":
            request.getfixturevalue("postgres")
        chosen = (i.callspec.params for i in request.session.items if i.module is request.module)
        names = [each["kind"] for each in chosen if each["fmt"] == fmt]
        path, output = str(tmp_path_factory.mktemp("lake")), {"features": ["column_mapping"]}
        place = Lake(spark, sqlserver, fmt, path, output if fmt == "delta" else {})
        database = new_database(sqlserver)
        spared = play(place, database, [(name, Fate()) for name in names])
        plans = [(name, Fate(p)) for name, fate in spared.values() for p in points(fate.trace)]
        tables = spared | play(place, database, plans)
        return tables, sync(place, tables), sync(place, tables), recorded_events(place)

    played = {}

    def of(fmt):
        """A failure is kept too, so that no later test plays it all again."""
        if fmt not in played:
            try:
                played[fmt] = kill_and_recover(fmt)
            except Exception as error:
                played[fmt] = error
        if isinstance(played[fmt], Exception):
            raise played[fmt]
        return played[fmt]

    return of


@pytest.mark.parametrize(("fmt", "kind"), CASES)
def test_the_next_run_finishes_the_work(recovered, fmt, kind, subtests):
    tables, recovery, idle, recorded = recovered(fmt)
    own = {t: fate for t, (name, fate) in tables.items() if name == kind}
    assert len(own) > 1
    for t, fate in own.items():
        with subtests.test(" ".join(fate.trace), point=fate.point):
            assert fate.is_dead == bool(fate.point)
            assert recovery[t.full_name].error is None
            KINDS[kind].check(t, recorded)
            assert (idle[t.full_name].status, idle[t.full_name].schema_update) == ("unchanged", [])
