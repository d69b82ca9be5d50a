"""For `plan`: what a sync would do once the drift that stops a table is let through."""

from dataclasses import replace

from drift.errors import TableError
from drift.planning.facts import Reload
from drift.planning.narration import describe_step
from drift.replication.preparation import Preparation
from drift.schema.stops import Stop
from drift.state.model import Outcome


def steps_after_approval(preparation: Preparation, stop: Stop) -> list[str]:
    state = replace(preparation.state, approved=(*preparation.state.approved, *stop.drifts))
    steps = _steps(replace(preparation, state=state))
    return [f"once the drift is let through, {step}" for step in steps]


def _steps(preparation: Preparation) -> list[str]:
    try:
        prepared = preparation.prepare()
    except TableError as error:
        return [f"fail: {error}"]
    if isinstance(prepared, Reload):
        return [f"reload: {prepared.reason}"]
    if prepared.plan.stop:
        return [f"fail: {prepared.plan.stop.reason}"]
    table = preparation.table
    assessment = table.assess(prepared)
    steps = prepared.steps(preparation.state, table.target.traits, assessment, Outcome(), {})
    return [words for step in steps for words in describe_step(step)]
