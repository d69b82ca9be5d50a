"""Approvals that are given while a run has the table."""

from dataclasses import replace

import pytest

from drift.codes import Code
from drift.config import TableSettings
from drift.planning.facts import Facts, Request, SourceFacts, TargetFacts
from drift.planning.reads import choose_read
from drift.schema.columns import Shape
from drift.schema.events import Drift
from drift.state.ledger import Ledger
from drift.state.model import Permit, Progress, TableState
from drift.state.stores import LocalStore

SHOWN, OTHER = Drift("n", "string", "int"), Drift("m", "string", "int")
WAITING = TableState(
    "t",
    pending=(SHOWN,),
    held="a reload of 12,000 rows",
    held_code=Code.RELOAD_WAITS,
    asked=Permit(12_000),
)


@pytest.fixture
def opened(tmp_path):
    return lambda: Ledger(LocalStore(tmp_path), run_id="any")


def save(ledger, state):
    ledger.save("t", state)
    ledger.flush()


def approve(ledger):
    ledger.approve("t", "Ann")
    ledger.flush()


@pytest.mark.parametrize(
    ("found", "approved", "held", "permit"),
    [
        ({"appends": 1}, (SHOWN,), None, Permit(12_000)),
        ({"pending": (SHOWN, OTHER)}, (SHOWN,), None, Permit(12_000)),
        ({"held": "a reload of 99 rows", "asked": Permit(99)}, (SHOWN,), None, Permit(12_000)),
        ({"held": "a reload of 1 row", "asked": Permit(1)}, (SHOWN,), None, Permit(12_000)),
        ({"held": "the same hold in other words"}, (SHOWN,), None, Permit(12_000)),
        (
            {"pending": (OTHER,), "held": "the key is gone", "held_code": Code.LOSS_WAITS},
            (),
            "the key is gone",
            Permit(),
        ),
        ({"asked": Permit(12_000, ends_history=True)}, (SHOWN,), WAITING.held, Permit()),
        ({"pending": (), "held": None}, (), None, Permit()),
    ],
)
def test_it_outlasts_that_run_and_covers_only_what_was_shown(opened, found, approved, held, permit):
    save(opened(), WAITING)
    running = opened()
    approve(opened())
    save(running, replace(WAITING, **found))

    state = opened().state("t")

    assert (state.approved, state.held, state.permit) == (approved, held, permit)
    assert state.reload_due == ("it was approved" if permit.reload else None)


def test_it_is_used_once(opened):
    save(opened(), WAITING)
    approve(opened())
    save(opened(), WAITING)  # as after a rollback

    state = opened().state("t")

    assert (state.approved, state.held) == ((), WAITING.held)


def test_a_second_one_does_not_take_back_the_first(opened):
    save(opened(), WAITING)
    approve(opened())
    approve(opened())

    state = opened().state("t")

    assert (state.approved, state.held, state.permit) == ((SHOWN,), None, Permit(12_000))


@pytest.mark.parametrize(("target", "is_held"), [("lake/a", False), ("lake/b", True)])
def test_one_of_an_unknown_target_covers_no_other_target(opened, target, is_held):
    def unknown(name):
        source = SourceFacts(Progress(), Shape(()))
        facts = Facts(TableState(name), TableSettings(), source, TargetFacts(), Request())
        hold = choose_read(facts)
        return TableState(name, held=hold.reason, held_code=hold.code, asked=hold.permit)

    save(opened(), unknown("lake/a"))
    running = opened()
    approve(opened())
    save(running, unknown(target))

    state = opened().state("t")

    assert (bool(state.held), bool(state.reload_due)) == (is_held, not is_held)
