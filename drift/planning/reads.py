"""Which read a table needs."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Literal

from drift.codes import Code
from drift.config.window import LARGE_READ, Window
from drift.planning import holds
from drift.planning.facts import Facts, Reload
from drift.schema.columns import Shape
from drift.schema.events import SchemaEvent
from drift.state.model import FOUND_DRIFT, Permit


@dataclass(frozen=True)
class Idle:
    """The target has all that the source has."""


@dataclass(frozen=True)
class Repair:
    """The rows come from ranges whose checksums differ."""

    is_fault: bool  # if not, they are changes that the reader is known to miss
    excused: tuple[str, ...] = ()  # the columns in which a row may rightly differ


@dataclass(frozen=True, kw_only=True)
class Read:
    events: tuple[SchemaEvent, ...] = ()
    reload: Reload | None = None
    may_remove_most: bool = False
    is_replay: bool = False
    repair: Repair | None = None
    reload_due: str | None = None  # once this read is written


@dataclass(frozen=True)
class Changes(Read):
    """Read what has changed since the saved position."""


@dataclass(frozen=True)
class AllRows(Read):
    """Read the whole table: as a first load, as a reload, or as the only way that it has.

    A staged load survives a kill. A direct load goes into a new table with no stop on the way.
    """

    way: Literal["plain", "staged", "direct"] = "plain"
    may_skip_equal: bool = False  # checksums come first, and equal ranges are not read
    window: Window | None = None  # outside which the server is not to be read


@dataclass(frozen=True)
class Hold:
    """Wait for a person, who can approve a reload."""

    code: Code
    reason: str
    permit: Permit = field(default_factory=Permit)


@dataclass(frozen=True)
class Refuse:
    code: Code
    reason: str


@dataclass(frozen=True)
class Ask:
    """The choice depends on a fact that is too dear to get for every table."""

    fact: Literal["count", "definition"]


Choice = Idle | Changes | AllRows | Hold | Refuse | Ask


def choose_read(facts: Facts) -> Choice:
    state, request, target = facts.state, facts.request, facts.target
    if facts.source.given:
        return _take_given(facts)
    if _is_idle(facts):
        return Idle()
    is_asked = request.reload or request.adopt
    if _is_unknown(facts) and state.held and state.asked.removal and not is_asked:
        # The approval is to be for the rows that the adoption has shown.
        return Hold(Code.REMOVAL_WAITS, state.held, state.asked)
    if _is_unknown(facts) and not (is_asked or state.reload_due):
        return Hold(
            Code.TARGET_UNKNOWN,
            f"The target {state.target} has rows or another writer, and the control table has no "
            "record of it. Nothing was written. If it is this table's, run sync --adopt to "
            "compare, repair and go on from there; if not, set another destination.",
            Permit(target=state.target),
        )
    reload = facts.setback or _why_reload(facts)
    if not reload and request.replay and state.quarantined:
        reload = Reload("--replay takes discarded rows as the source now has them", "replay")
    if not reload and target.exists and facts.has_position:
        return Changes(events=tuple(_events(facts, None)))
    cause = reload
    if state.reload_due and state.permit != Permit() and not request.reload:
        # It was approved, but what has happened since may call for more than the permit allows.
        cause = _why_reload(replace(facts, state=replace(state, reload_due=None))) or reload
    return (cause and _obstacle(facts, cause)) or _all_rows(facts, reload)


def _take_given(facts: Facts) -> Choice:
    state, source = facts.state, facts.source
    is_allowed, is_unknown = facts.request.adopt or bool(state.reload_due), _is_unknown(facts)
    if is_unknown and not is_allowed:
        return Hold(
            Code.TARGET_UNKNOWN,
            "It has rows or another writer, and the control table has no record of it. "
            "Nothing was written. To take it over, pass adopt=True.",
            Permit(target=state.target),
        )
    if source.is_quiet and facts.target.exists:
        return Idle()
    adopted = SchemaEvent("adopted", action="merge", note="it had rows and no state")
    return (AllRows if source.given == "all rows" else Changes)(
        events=(adopted,) if is_unknown else (),
        may_remove_most=facts.request.adopt,
        is_replay=source.given == "replay",
    )


def _is_unknown(facts: Facts) -> bool:
    return facts.target.exists and not (facts.state.revision or facts.target.is_free)


def _is_idle(facts: Facts) -> bool:
    state, source, request = facts.state, facts.source, facts.request
    is_asked = request.reload or (request.replay and state.quarantined)
    is_waiting = (
        facts.setback
        or state.pending
        or state.held
        or state.reload_due
        or state.untold_gap
        or state.doubtful_columns
        or (state.to_backfill and facts.settings.backfill)
        or any(each.intent for each in (state, *state.children.values()))
    )
    is_in_step = state.digest == source.progress.digest and facts.has_position and not source.gap
    is_in_step = is_in_step and not state.calls_for_proof(source.progress)
    is_there = facts.target.exists and state.revision
    return bool(source.is_quiet and is_in_step and is_there and not (is_asked or is_waiting))


def _why_reload(facts: Facts) -> Reload | None:
    state, source, now = facts.state, facts.source, facts.source.progress
    if not state.revision:
        return Reload("the target had rows and no state", "asked") if _is_unknown(facts) else None
    if facts.request.reload or state.reload_due:
        is_asked = facts.request.reload or state.reload_due != FOUND_DRIFT
        return Reload(state.reload_due or "--reload was given", "asked" if is_asked else "changed")
    if not facts.target.exists:
        return Reload("the target was dropped", "lost" if now.position else "doubt")
    if state.reader != now.reader:
        was_switched_off = facts.settings.read == "auto" and state.reader != "full"
        reason = f"the reader changed from {state.reader} to {now.reader}"
        return Reload(reason, "lost" if was_switched_off else "changed")
    if now.position is None:  # Every read is of all rows, and mends whatever there is to mend.
        return None
    if gap := source.gap or facts.target.gap:
        return Reload.of(gap)
    if _has_other_key(state.shape, source.shape):
        return Reload("the key changed", "changed")
    if state.scope != now.scope:
        reason = "where, a column that where names, on_delete, a query, a view or a JSON column"
        return Reload(f"{reason} changed", "changed")
    return None


def lost_changes(facts: Facts) -> str | None:
    """Why a log or a history that is reloaded now goes without changes, if it does.

    Change Tracking has only each row's last state, and so has a reload. After a truncate, say,
    nothing is missing that it could have told.
    """
    state, gap = facts.state, facts.source.gap or (facts.setback and facts.setback.gap)
    if not (state.revision and state.position):
        return None
    if state.reader == "cdc" and not facts.source.has_cdc:
        return "CDC was switched off"
    return gap.reason if gap and gap.certain and (gap.is_cleanup or state.reader == "cdc") else None


def _obstacle(facts: Facts, reload: Reload) -> Hold | Refuse | Ask | None:
    if facts.source.is_stale:
        return Ask("definition")
    if reload.cause == "lost" and facts.settings.on_changes_lost == "fail":
        return Refuse(
            Code.CHANGES_LOST,
            f"Changes were lost: {reload.reason}. on_changes_lost=fail: the table keeps "
            "failing until sync --reload is run for it.",
        )
    if reload.cause in ("asked", "replay"):
        return None
    if facts.rows is None:
        return Ask("count")
    digest = facts.source.progress.digest
    earlier = len(facts.state.recent_reloads) if reload.cause == "lost" else 0
    limit, rows, permit = facts.settings.hold_above_rows, facts.rows, facts.state.permit
    reason = holds.against_reload(
        reload.reason, rows=rows, limit=limit, earlier=earlier, permit=permit
    )
    return (
        Hold(Code.RELOAD_WAITS, reason, replace(permit, reload=rows, digest=digest))
        if reason
        else None
    )


def _all_rows(facts: Facts, reload: Reload | None) -> AllRows | Ask:
    source, target, limit = facts.source, facts.target, facts.settings.stage_above_rows
    is_load = bool(reload or not target.exists or target.is_free)
    if window := window_for(facts) if is_load else None:
        if facts.rows is None:
            return Ask("count")
        limit = min(limit, LARGE_READ)  # Only a staged load can stop at the window's end.
    way: Literal["plain", "staged", "direct"] = "plain"
    # The reload that is due after an unconfirmed load would skip a stretch of a log's history.
    is_simple = source.needs_no_checks and not facts.settings.logs_changes
    if is_simple and target.can_load and not target.exists and source.is_large:
        way = "direct"
    if source.has_ranges and target.can_load and is_load:
        if not facts.state.load and source.estimate > limit and facts.rows is None:
            return Ask("count")
        if facts.state.load or min(source.estimate, facts.rows or 0) > limit:
            way = "staged"
    cause = reload and reload.cause
    return AllRows(
        way,
        may_skip_equal=_may_skip_equal(facts) and not window,
        window=window,
        events=tuple(_events(facts, reload)),
        reload=reload,
        may_remove_most=cause == "asked" and (facts.request.reload or facts.request.adopt),
        is_replay=cause == "replay",
    )


def window_for(facts: Facts) -> Window | None:
    """Of a load that nobody has asked this run for, unless the table is known to be small."""
    request, rows, estimate = facts.request, facts.rows, facts.source.estimate
    if rows is None or facts.settings.where:  # The server also passes over the rows left out.
        rows = max(estimate, rows or 0) or rows  # A view has no estimate.
    is_asked = request.reload or request.adopt or (request.replay and facts.state.quarantined)
    is_small = rows is not None and rows <= LARGE_READ
    return None if is_asked or is_small else facts.settings.reload_window


def _may_skip_equal(facts: Facts) -> bool:
    """Not where anything but a comparison with the stored rows needs to see each row."""
    state, settings, target = facts.state, facts.settings, facts.target
    if not (facts.source.is_large and target.exists) or target.is_free:
        return False
    is_unsettled = state.to_backfill or state.former_key or state.doubtful_columns or state.load
    checks_rows = settings.model or settings.expectations or settings.contract_of("").discards
    if is_unsettled or checks_rows or state.quarantined or state.children:
        return False
    return state.shape is None or _has_same_columns(state.shape, facts.source.shape)


def _has_same_columns(before: Shape, now: Shape) -> bool:
    if before.identity == now.identity:
        return before == now
    # A rebuilt table's columns have new ids.
    old, new = ([replace(c, column_id=0) for c in each.columns] for each in (before, now))
    return (old, before.key) == (new, now.key)


def _events(facts: Facts, reload: Reload | None) -> Iterator[SchemaEvent]:
    state, source, reader = facts.state, facts.source, facts.source.progress.reader
    yield from source.events
    if state.reader not in (None, reader):
        note = f"{state.reader} became {reader}: {source.reason}"
        yield SchemaEvent("reader", action=reader, note=note)
    if _has_other_key(state.shape, source.shape):
        note = f"the key is now ({', '.join(source.shape.key)})"
        yield SchemaEvent("key", action="reload", note=note)
    if reload and not state.revision:
        yield SchemaEvent("adopted", action="repair", note=reload.reason)
    elif reload and reload.cause not in ("doubt", "replay"):
        yield SchemaEvent("reloaded", action="reload", note=reload.reason)


def _has_other_key(before: Shape | None, now: Shape) -> bool:
    if before is None:
        return False
    if before.identity == now.identity:
        return {c.column_id for c in before.key_columns} != {c.column_id for c in now.key_columns}
    return {name.lower() for name in before.key} != {name.lower() for name in now.key}
