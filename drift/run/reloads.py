"""Why a table's rows must all be read again, and whether they may be."""

from dataclasses import dataclass
from typing import Literal

from drift.errors import TableError
from drift.run import holds
from drift.run.feed import Feed
from drift.run.ownership import is_free
from drift.run.pipeline import Pipeline
from drift.schema.columns import Shape
from drift.schema.positions import Gap
from drift.target.protocol import Description

Request = Literal["sync", "reload", "adopt", "replay"]


@dataclass(frozen=True)
class Reload:
    """Why all rows are read. `lost` obeys on_changes_lost; what nobody asked for can be held."""

    reason: str
    cause: Literal["asked", "replay", "lost", "changed", "doubt"]

    @staticmethod
    def of(gap: Gap) -> "Reload":
        return Reload(gap.reason, "lost" if gap.certain else "doubt")


def why_reload(
    pipeline: Pipeline, feed: Feed, found: Description | None, request: Request
) -> Reload | None:
    state = pipeline.state
    if not state.revision:
        if not found or is_free(found, state, pipeline.target):
            return None
        if request == "sync" and not state.reload_owed:
            raise holds.ReloadHeld(
                f"The target {state.target} has rows or another writer, and the control table "
                "has no record of it. Nothing was written. If it is this table's, run sync "
                "--adopt to compare, repair and go on from there; if not, set another "
                "destination."
            )
        return Reload("the target had rows and no state", "asked")
    if request == "reload" or state.reload_owed:
        return Reload(state.reload_owed or "--reload was given", "asked")
    if not found:
        return Reload("the target was dropped", "lost" if feed.now else "doubt")
    if feed.now is None and state.reader == feed.reader.name:
        return None
    if state.reader != feed.reader.name:
        was_switched_off = pipeline.settings.read == "auto" and state.reader != "full"
        reason = f"the reader changed from {state.reader} to {feed.reader.name}"
        return Reload(reason, "lost" if was_switched_off else "changed")
    gap = feed.gap() or (
        found.revision != state.revision and pipeline.target.interference(state.revision)
    )
    if gap:
        return Reload.of(gap)
    if has_other_key(state.shape, feed.shape):
        return Reload("the key changed", "changed")
    return (
        Reload("where, on_delete or a JSON column changed", "changed")
        if state.scope != feed.scope
        else None
    )


def permit(pipeline: Pipeline, reload: Reload, feed: Feed) -> None:
    if reload.cause == "lost" and pipeline.settings.on_changes_lost == "fail":
        raise TableError(
            f"Changes were lost: {reload.reason}. on_changes_lost=fail: the table keeps "
            "failing until sync --reload is run for it."
        )
    if reload.cause not in ("asked", "replay"):
        holds.check_reload(
            reload.reason,
            rows=feed.source.count(),
            limit=pipeline.settings.hold_above_rows,
            earlier=pipeline.state.reloads if reload.cause == "lost" else (),
        )


def has_other_key(before: Shape | None, now: Shape) -> bool:
    if before is None:
        return False
    if before.identity == now.identity:
        return {c.column_id for c in before.key_columns} != {c.column_id for c in now.key_columns}
    return {name.lower() for name in before.key} != {name.lower() for name in now.key}
