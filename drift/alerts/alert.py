"""What an alert says, who wants it, and how a run's alerts read as one message."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, Literal

from drift.codes import Code
from drift.config import matches
from drift.config.notifications import Filter
from drift.reporting.sentences import sentence
from drift.schema.events import SchemaEvent, public_dict
from drift.words import counted, printable

AlertKind = Literal["not_started", "expiring", "held", "failed", "schema_change"]

# Nobody needs to act on these, so they go only where `kinds` names them.
_ROUTINE = frozenset({"safe", "created", "backfilled", "approved", "paused", "resumed"})
_HEADLINES: dict[AlertKind, str] = {
    "not_started": "could not start",
    "expiring": "running out of time",
    "held": "held",
    "failed": "failed",
    "schema_change": "changed",
}
_TABLES_IN_FULL, _CHANGES_IN_FULL = 15, 10


@dataclass(frozen=True)
class Alert:
    """What one run has to say about one table, or with no `table`, about itself."""

    id: str  # the same in every delivery, so that a receiver can drop a repeat
    kind: AlertKind
    run_id: str
    at: datetime
    table: str | None = None
    status: str | None = None
    message: str | None = None
    schema_update: tuple[SchemaEvent, ...] = ()
    expires_at: datetime | None = None
    owner: str | None = None
    layer: str | None = None
    advice: str | None = None
    error_code: Code | None = None

    def to_dict(self) -> dict[str, Any]:
        times = {
            name: at.isoformat() for name, at in vars(self).items() if isinstance(at, datetime)
        }
        return (
            public_dict(self)
            | times
            | {"schema_update": list(map(public_dict, self.schema_update))}
        )


@dataclass(frozen=True)
class Subject:
    """A table as the filters see it."""

    origin: tuple[str, ...]
    owner: str | None = None
    layer: str | None = None

    def passes(self, wanted: Filter) -> bool:
        database, schema, table = ("", "", *self.origin)[-3:]
        return (
            (not wanted.tables or any(matches(p, database, schema, table) for p in wanted.tables))
            and (not wanted.owner or (self.owner or "").lower() in map(str.lower, wanted.owner))
            and (not wanted.layer or self.layer in wanted.layer)
        )


def as_wanted(alert: Alert, about: Sequence[Subject], filters: Sequence[Filter]) -> Alert | None:
    """The part of the alert that any of the filters asks for. One about no table is for all."""
    kinds: set[str] = set()
    for each in filters:
        if not about or any(subject.passes(each) for subject in about):
            kinds.update(each.kinds or _HEADLINES)
    is_asked = alert.kind != "schema_change" and not kinds.isdisjoint({alert.kind, alert.status})
    takes_all = is_asked or "schema_change" in kinds
    changes = tuple(
        change
        for change in alert.schema_update
        if change.kind in kinds or (takes_all and change.kind not in _ROUTINE)
    )
    return replace(alert, schema_update=changes) if is_asked or changes else None


def title(alerts: Sequence[Alert]) -> str:
    if len(alerts) == 1:
        return printable(f"lakedrift: {_headline(alerts[0])}").replace("\n", " ")
    counts = Counter(alert.kind for alert in alerts)
    return "lakedrift: " + ", ".join(
        f"{counted(counts[kind], 'run' if kind == 'not_started' else 'table')} {words}"
        for kind, words in _HEADLINES.items()
        if counts[kind]
    )


def body(alerts: Sequence[Alert]) -> str:
    """The most urgent first, since a service may cut the text short."""
    ordered = sorted(alerts, key=lambda alert: list(_HEADLINES).index(alert.kind))
    paragraphs = [_paragraph(alert) for alert in ordered[:_TABLES_IN_FULL]]
    if more := len(ordered[_TABLES_IN_FULL:]):
        paragraphs.append(f"And {more:,} more: see drift status and drift history.")
    return printable("\n\n".join(paragraphs))


def inert(text: str) -> str:
    """A name cannot page a channel or pose as a link in a chat service."""
    text = re.sub(r"[!@#](?=\S*[>|])|@(?=everyone|here|channel|all|room)", r"\g<0> ", text)
    return re.sub(r"<(?=\w+:)|\](?=\()", r"\g<0> ", text)


def _headline(alert: Alert) -> str:
    return f"{alert.table or 'the run'} {_HEADLINES[alert.kind]}"


def _paragraph(alert: Alert) -> str:
    owner = f", owner {alert.owner}" if alert.owner else ""
    lines = [f"{_headline(alert)} (run {alert.run_id}{owner})"]
    lines += [f"- {sentence(change)}" for change in alert.schema_update[:_CHANGES_IN_FULL]]
    if more := len(alert.schema_update[_CHANGES_IN_FULL:]):
        lines.append(f"- and {more:,} more: see drift history")
    is_done = alert.kind == "schema_change" and not alert.message
    ending = ["The table went on, and nobody needs to act."] if is_done else []
    return "\n".join([*lines, *filter(None, (alert.message, alert.advice)), *ending])
