"""Whether drift stops a table, and what the person on call is told."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime

from drift.codes import Code
from drift.schema.events import Detail, Drift, SchemaEvent
from drift.schema.policy import Policy
from drift.words import counted

_APPROVE = "drift approve lets this change through"


@dataclass(frozen=True)
class Stop:
    code: Code
    reason: str
    drifts: tuple[Drift, ...]
    is_recorded: bool = True
    is_held: bool = False  # it waits for an approval
    contract: str | None = None  # the part of the contract that is broken
    action: str = "fail"
    awaited: tuple[Drift, ...] = ()  # that goes through once its fail_once_wait is over
    details: Mapping[str, Detail] = field(default_factory=dict)  # by column
    others: tuple[SchemaEvent, ...] = ()  # that would have gone through, and wait too

    @property
    def events(self) -> Iterator[SchemaEvent]:
        for drift in self.pending:
            detail = self.details.get(drift.column, Detail())
            detail = replace(detail, old_name=drift.renamed_from, has_stopped=True)
            yield replace(drift.event(self.action), detail=detail)

    def message(self, target: str) -> str:
        listing = ", ".join(map(str, self.drifts))
        return f"Schema drift detected for {target}: [{listing}]\n- {self.reason}"

    @property
    def pending(self) -> tuple[Drift, ...]:
        return self.drifts if self.is_recorded else ()


@dataclass(frozen=True)
class Misfits:
    """What a drift's remedy is, and how many values that remedy would change."""

    remedy: str
    count: int


def wait_note(end: datetime) -> str:
    return (
        f"- fail_once_wait ends at {end:%Y-%m-%d %H:%M:%S} UTC, and runs before then fail too. "
        "To end it now, run drift approve for this table"
    )


def most_pressing(stops: Iterable[Stop]) -> Stop:
    """Of the stops of a table and its children, one that needs a person comes first."""
    passing = {Code.DRIFT_WAITS: 1, Code.DRIFT_FAILS_ONCE: 2}
    return min(stops, key=lambda stop: passing.get(stop.code, 0))


def frozen(part: str, drifts: tuple[Drift, ...]) -> Stop:
    reason = (
        f"schema_contract {part}=freeze: nothing was written, and the table keeps failing until "
        f"the change is undone, the contract allows it, or {_APPROVE}"
    )
    return Stop(Code.CONTRACT_FROZEN, reason, drifts, contract=part, action="freeze")


def decide(
    drifts: Mapping[Drift, Misfits],
    refused: tuple[Drift, ...],
    policy: Policy,
    *,
    pending: Collection[Drift],
    cleared: Collection[Drift],
) -> Stop | None:
    """`pending` has failed a run, long enough ago. `cleared` was accepted or approved before."""
    action, handling = policy.on_schema_drift_action, policy.on_schema_drift_action_handling
    open_ = {drift: each for drift, each in drifts.items() if not each.remedy.startswith("discard")}
    remedies, every = {each.remedy for each in open_.values()}, (*refused, *open_)
    if part := next((drift.contract for drift in refused if drift.contract), None):
        return frozen(part, every)
    if "freeze" in remedies:
        return frozen("data_type", every)
    if refused:
        return Stop(
            Code.COLUMN_RENAMED,
            "on_rename=fail: the table fails on every run until the column has its old name "
            f"again, on_rename is follow or add_column, or {_APPROVE}",
            every,
        )
    lost = ", ".join(
        f"{counted(each.count, 'value')} of {drift.column} would change as {drift.target_type}"
        for drift, each in open_.items()
        if each.count
    )
    is_new = any(drift not in cleared for drift in open_)
    if handling == "do_nothing":
        reason = (
            f"on_schema_drift_action_handling=do_nothing: {lost}. Nothing was written or "
            "recorded. The table keeps failing until the values fit, or this setting changes"
        )
        return Stop(Code.VALUES_DO_NOT_FIT, reason, every, is_recorded=False) if lost else None
    if handling == "require_approval" and is_new:
        reason = (
            "on_schema_drift_action_handling=require_approval: the table is held until drift "
            f"approve; the next run then applies {'migrate_target' if action == 'fail' else action}"
        )
        return Stop(Code.DRIFT_NEEDS_APPROVAL, reason, every, is_held=True, action=handling)
    if "fail" in remedies:
        return Stop(
            Code.DRIFT_NEEDS_APPROVAL,
            "on_schema_drift_action=fail: the table keeps failing until the source has its old "
            f"type again, another action is set, or {_APPROVE} as a migration",
            every,
        )
    if handling == "fail_once" and any(d not in cleared and d not in pending for d in open_):
        awaited = tuple(d for d in open_ if d not in cleared) if policy.fail_once_wait else ()
        run = "the first run after the wait" if awaited else "the next run"
        reason = (
            "on_schema_drift_action_handling=fail_once: this run fails and the drift is recorded; "
            f"{run} applies on_schema_drift_action={action} to this table only"
        )
        code = Code.DRIFT_WAITS if awaited else Code.DRIFT_FAILS_ONCE
        code = Code.DRIFT_NEEDS_APPROVAL if action == "fail" else code
        return Stop(code, reason, every, action=handling, awaited=awaited)
    if lost:
        limit = " A key column can have no variant." if action == "add_variant_column" else ""
        return Stop(
            Code.VALUES_DO_NOT_FIT,
            f"on_schema_drift_action={action}: {lost}.{limit} Nothing was written; the table "
            "keeps failing until the values are corrected, or the action is migrate_target",
            every,
        )
    return None
