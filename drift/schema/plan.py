"""From matched columns, measured values and a policy to a plan. Planning writes nothing."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Literal

from drift.schema.changes import AddColumn, Change, RetypeColumn, trace
from drift.schema.columns import Column, Field
from drift.schema.declared import is_reproducible, keeps_values
from drift.schema.events import Drift, EventKind, SchemaEvent
from drift.schema.matching import Match, Matching
from drift.schema.policy import Policy
from drift.schema.types import INTEGER_DIGITS, Verdict, family, holds, judge


@dataclass(frozen=True)
class Fit:
    """How a column's values fare in another type."""

    values: int = 0  # not NULL
    misfits: int = 0  # would not come back the same
    lenient_misfits: int = 0  # would change in more than their spelling

    def __add__(self, other: "Fit") -> "Fit":
        return Fit(
            self.values + other.values,
            self.misfits + other.misfits,
            self.lenient_misfits + other.lenient_misfits,
        )


@dataclass(frozen=True)
class Cast:
    """How a batch's column gets the target's type."""

    column: str
    incoming: str
    stored: str
    lenient: bool = False


@dataclass(frozen=True)
class Plan:
    basis: tuple[Field, ...]
    changes: tuple[Change, ...]
    casts: tuple[Cast, ...]
    backfill: tuple[str, ...]
    events: tuple[SchemaEvent, ...]
    retired: tuple[Column, ...]
    accepted: tuple[Drift, ...] = ()
    pending: tuple[Drift, ...] = ()
    stop: str | None = None
    is_held: bool = False  # the stop waits for an approval

    @property
    def fields(self) -> tuple[Field, ...]:
        return tuple(trace(self.basis, self.changes))

    @property
    def retypes(self) -> tuple[RetypeColumn, ...]:
        return tuple(change for change in self.changes if isinstance(change, RetypeColumn))


@dataclass(frozen=True)
class Evidence:
    """What was measured, and what earlier runs decided."""

    fits: Mapping[str, Fit] = field(default_factory=dict)
    unconvertible: Collection[str] = ()  # columns with a stored value that the new type loses
    pending: Collection[Drift] = ()
    accepted: Collection[Drift] = ()
    approved: Collection[Drift] = ()


_Way = Literal["add", "align", "narrower", "widen", "incompatible"]


def make_plan(
    matching: Matching,
    evidence: Evidence,
    policy: Policy,
    *,
    target: str,
    stored_type: Callable[[str], str],
) -> Plan:
    action, handling = policy.on_schema_drift_action, policy.on_schema_drift_action_handling
    changes = list(matching.changes)
    events = list(matching.events)
    casts: list[Cast] = []
    backfill: list[str] = []
    drifts: dict[Drift, Fit] = {}
    for match in matching.matches:
        name, incoming = match.column.name, match.column.type
        fit = evidence.fits.get(name, Fit())
        way = _way(match, fit, policy)
        wanted = stored_type(incoming)
        if match.home is None:
            changes.append(AddColumn(name, wanted))
            casts.append(Cast(name, incoming, wanted))
            backfill.append(name)
            events.append(SchemaEvent("added", name, incoming, wanted, "add_column"))
            continue
        stored = match.home.type
        is_news = _has_changed(match)
        drift = Drift(name, incoming, stored)
        remedy = _remedy(drift, evidence, policy)
        if way == "incompatible":
            drifts[drift] = fit
            is_news = remedy == "migrate_target" or (
                remedy != "do_nothing" and (is_news or drift not in evidence.accepted)
            )
        if way == "widen" or (way == "incompatible" and remedy == "migrate_target"):
            changes.append(RetypeColumn(name, stored, wanted))
            casts.append(Cast(name, incoming, wanted))
            is_true_copy = _converts_like_source(match) and name not in evidence.unconvertible
            is_news = True
        else:
            lenient = way == "incompatible" and remedy == "coerce_to_target"
            casts.append(Cast(name, incoming, stored, lenient))
            is_true_copy = _kept_its_values(match)
        if match.outdated or not is_true_copy:
            backfill.append(name)
        if is_news and (match.previous or wanted != stored):
            events.append(_type_event(match, way, stored, remedy, fit))

    refused = tuple(drift for drift in matching.refused if drift not in evidence.approved)
    stop, pending = _stop(drifts, refused, evidence, policy)
    if stop:
        listing = ", ".join(str(drift) for drift in (*drifts, *refused))
        stop = f"Schema drift detected for {target}: [{listing}]\n- {stop}"
        events = _stopped_events(pending, action=handling if action != "fail" else action)
    else:
        seen = {(drift.column, drift.target_type) for drift in drifts}
        events += [
            SchemaEvent("cleared", drift.column, drift.source_type, drift.target_type, "none")
            for drift in evidence.pending
            if (drift.column, drift.target_type) not in seen and not drift.renamed_from
        ]
    applied = () if stop or handling == "do_nothing" else drifts
    return Plan(
        basis=matching.basis,
        changes=tuple(changes),
        casts=tuple(casts),
        backfill=tuple(backfill),
        events=tuple(events),
        retired=matching.retired,
        accepted=tuple(dict.fromkeys((*evidence.accepted, *applied))),
        pending=pending,
        stop=stop,
        is_held=handling == "require_approval" and not set(pending) <= _cleared(evidence),
    )


def _remedy(drift: Drift, evidence: Evidence, policy: Policy) -> str:
    action = policy.on_schema_drift_action
    if policy.on_schema_drift_action_handling == "do_nothing":
        return "do_nothing"
    return "migrate_target" if action == "fail" and drift in evidence.approved else action


def _cleared(evidence: Evidence) -> set[Drift]:
    return {*evidence.accepted, *evidence.approved}


def _way(match: Match, fit: Fit, policy: Policy) -> _Way:
    if match.home is None:
        return "add"
    stored, incoming = match.home.type, match.column.type
    verdict = judge(stored=stored, incoming=incoming)
    if verdict in (Verdict.SAME, Verdict.SAFE):
        return "align"
    grew = verdict is Verdict.VALUES_DECIDE
    if grew and policy.on_widening == "migrate" and holds(incoming, stored):
        return "widen"
    declares_another = match.column.declared is not None and _has_changed(match)
    if fit.values == 0 and not declares_another:
        return "align"
    return "narrower" if grew and fit.misfits == 0 else "incompatible"


def _has_changed(match: Match) -> bool:
    before, now = match.previous, match.column
    return before is None or (before.type, before.declared) != (now.type, now.declared)


def _kept_its_values(match: Match) -> bool:
    """Whether the stored values are still the source's, with the target's type left alone."""
    before, now = match.previous, match.column
    if not (before and before.declared and now.declared and match.home and _has_changed(match)):
        return True
    if before.declared == now.declared:
        return False  # another override
    if match.home.type == "string":
        # Text also keeps a spelling: 1.50 against 1.5000, or a time's fraction.
        whole = {before.type, now.type} <= {*INTEGER_DIGITS, "boolean"}
        if not (whole or now.declared.is_text or before.type == now.type == "binary"):
            return False
    return keeps_values(old=before.declared, new=now.declared)


def _converts_like_source(match: Match) -> bool:
    """Whether converting the stored values gives what the source now holds."""
    before, now = match.previous, match.column
    if not (before and before.declared and now.declared and match.home):
        return now.declared is None
    stored = match.home.type
    same_values = family(stored) == family(before.type) == family(now.type)
    same_spelling = stored == before.type or {stored, before.type} <= set(INTEGER_DIGITS)
    if before.declared == now.declared:
        return same_values
    is_text = now.declared.is_text
    return (
        (same_values or same_spelling)
        and is_text == (now.type == "string")
        and is_reproducible(old=before.declared, new=now.declared)
    )


def _type_event(match: Match, way: _Way, stored: str, remedy: str, fit: Fit) -> SchemaEvent:
    before, now = match.previous, match.column
    notes = []
    if before and before.declared != now.declared:
        notes.append(f"{before.declared} became {now.declared}")
    kind: EventKind = "safe"
    action = "align"
    if way == "narrower":
        kind = "narrower"
        notes.append(
            "the target is now the narrower one: the first value that does not fit is "
            "incompatible drift; on_widening: migrate widens it at once"
        )
    elif way == "widen":
        kind, action = "widened", "migrate_target"
    elif way == "incompatible":
        kind, action = "incompatible", remedy
        if fit.misfits:
            notes.append(f"{fit.misfits:,} of the values read do not fit {stored} as they are")
    return SchemaEvent(kind, now.name, now.type, stored, action, "; ".join(notes) or None)


def _stop(
    drifts: Mapping[Drift, Fit], renames: tuple[Drift, ...], evidence: Evidence, policy: Policy
) -> tuple[str | None, tuple[Drift, ...]]:
    """Why the table stops, if it does, and the drift to keep on record."""
    action, handling = policy.on_schema_drift_action, policy.on_schema_drift_action_handling
    if renames:
        return (
            "on_rename=fail: the table fails on every run until the column has its old name "
            "again, or on_rename is follow or add_column, or drift approve lets it follow"
        ), (*renames, *drifts)
    if not drifts:
        return None, ()
    if handling == "do_nothing":
        lost = _listing({drift: fit.misfits for drift, fit in drifts.items()})
        return lost and (
            f"on_schema_drift_action_handling=do_nothing: {lost}. Nothing was written or "
            "recorded; the next run tries again"
        ), ()
    if handling == "require_approval" and not _cleared(evidence).issuperset(drifts):
        then = "migrate_target" if action == "fail" else action
        return (
            "on_schema_drift_action_handling=require_approval: the table is held until drift "
            f"approve; the run after that applies {then}"
        ), tuple(drifts)
    if action == "fail" and not set(evidence.approved).issuperset(drifts):
        return (
            "on_schema_drift_action=fail: the table keeps failing until the source has its old "
            "type again, the action is migrate_target or coerce_to_target, or drift approve lets "
            "this change through as a migration"
        ), tuple(drifts)
    known = {*_cleared(evidence), *evidence.pending}
    if handling == "fail_once" and not known.issuperset(drifts):
        return (
            "on_schema_drift_action_handling=fail_once: this run fails and the drift is recorded; "
            f"the next run applies on_schema_drift_action={action} to this table only"
        ), tuple(drifts)
    if action == "coerce_to_target":
        lost = _listing({drift: fit.lenient_misfits for drift, fit in drifts.items()})
        if lost:
            return (
                f"on_schema_drift_action=coerce_to_target: {lost}. Nothing was written; the table "
                "keeps failing until the values are corrected, or the action is migrate_target"
            ), tuple(drifts)
    return None, ()


def _listing(misfits: Mapping[Drift, int]) -> str | None:
    parts = [
        f"{count:,} value(s) of {drift.column} would change as {drift.target_type}"
        for drift, count in misfits.items()
        if count
    ]
    return ", ".join(parts) or None


def _stopped_events(pending: tuple[Drift, ...], *, action: str) -> list[SchemaEvent]:
    return [
        SchemaEvent("renamed", d.column, d.source_type, None, "fail", f"was {d.renamed_from}")
        if d.renamed_from
        else SchemaEvent(
            "incompatible", d.column, d.source_type, d.target_type, action, "the table stopped"
        )
        for d in pending
    ]
