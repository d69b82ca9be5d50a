"""The report: one HTML page with what needs attention, the runs, the changes and the tables."""

import base64
import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from importlib.resources import files
from itertools import groupby
from typing import Any

from drift.reporting.charts import PastRun, bars, strip
from drift.reporting.markup import Html, joined, tag
from drift.reporting.sentences import sentence
from drift.reporting.status import History, PastEvent, Status, TableStatus
from drift.schema.events import SchemaEvent
from drift.words import counted, moment, span

_OPEN_PROBLEMS, _OPEN_DAYS, _MOST_EVENTS, _NAMES_IN_FULL = 5, 4, 2000, 3
_WORTH_A_LOOK = ("dropped", "narrower", "rolled_back")


@dataclass(frozen=True)
class Report:
    html: str = field(repr=False)
    ok: bool
    path: str | None = None

    def to_dict(self) -> dict[str, Any]:
        return {"ok": self.ok, "path": self.path}

    def _repr_html_(self) -> str:
        # In a frame, so that its styles stay out of the notebook.
        return tag("iframe", srcdoc=self.html, style="width:100%;height:700px;border:0")


def page(status: Status, history: History, runs: Sequence[PastRun]) -> str:
    style, script = (
        files("drift.reporting").joinpath(name).read_text(encoding="utf-8")
        for name in ("page.css", "page.js")
    )
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=policy),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", f"lakedrift: {_verdict(status)}"),
        tag("style", Html(style)),
    )
    sections = {
        "Needs attention": joined(_attention(status)),
        "Runs": joined(_runs(runs)),
        "Schema changes": joined(_timeline(history.events)),
        "Tables": joined(_tables(status, runs)),
    }
    anchors = {name: name.split()[-1].lower() for name, content in sections.items() if content}
    navigation = tag(
        "nav",
        *(tag("a", name, href=f"#{anchor}") for name, anchor in anchors.items()),
        tag("input", type="search", placeholder="Filter by name or status", aria_label="Filter"),
    )
    main = (
        tag("section", tag("h2", name), sections[name], id=id_) for name, id_ in anchors.items()
    )
    body = tag("main", _header(status, history), navigation if anchors else None, *main)
    return "<!doctype html>" + tag(
        "html", head, tag("body", body, tag("script", Html(script))), lang="en"
    )


def _verdict(status: Status) -> str:
    if status.start_error:
        return "The last run could not start"
    if troubled := sum(not table.ok for table in status.tables):
        return f"{counted(troubled, 'table')} need{'s' if troubled == 1 else ''} attention"
    return "Every table is in step" if status.tables else "No table is on record yet"


def _header(status: Status, history: History) -> Html:
    counts = Counter[str](table.status for table in status.tables)
    changes = sum(
        each.event.kind != "created" and status.at - each.at < timedelta(days=7)
        for each in history.events
    )
    tiles = [
        *((counts[each], each, each) for each in ("failed", "held")),
        *((counts[each], each, each) for each in ("differs", "behind", "paused") if counts[each]),
        *((counts[each], each, each) for each in ("overdue", "ok")),
        (changes, "schema events in 7 days", None),
    ]
    cards = (
        tag("div", tag("b", f"{n:,}", class_=tone if n else None), words, class_="card")
        for n, words, tone in tiles
    )
    return tag(
        "header",
        tag("small", f"lakedrift report, {moment(status.at)}"),
        tag("h1", _verdict(status), class_="ok" if status.ok else "failed"),
        tag("p", f"Last run: {status.ago(status.last_run)}. State: ", tag("code", status.state)),
        tag("div", *cards, class_="tiles"),
    )


def _badge(text: str, tone: str | None = None) -> Html:
    return tag("span", text.replace("_", " "), class_=f"badge {tone or text}")


def _folded(heading: str, *content: Html) -> Html:
    return tag("details", tag("summary", heading), *content, class_="more")


def _legend(note: str, *statuses: str) -> Html:
    return tag("p", note, *(tag("span", each, class_=each) for each in statuses), class_="legend")


def _attention(status: Status) -> Iterator[Html]:
    if status.start_error:
        heading = tag("summary", _badge("not_started"), tag("b", "The last run"))
        yield tag("details", heading, tag("pre", status.start_error), class_="card", open="")
    problems = [
        _problem(table, status, is_open=number < _OPEN_PROBLEMS)
        for number, table in enumerate(table for table in status.tables if not table.ok)
    ]
    yield from problems[: 2 * _OPEN_PROBLEMS]
    if rest := problems[2 * _OPEN_PROBLEMS :]:
        yield _folded(f"{len(rest):,} more", *rest)


def _problem(table: TableStatus, status: Status, *, is_open: bool) -> Html:
    facts = [f"owner {table.owner}"] if table.owner else []
    facts.append(f"last success {status.ago(table.last_success)}")
    deadline = None
    if table.expires_at:
        is_late = table.time_left == "expired"
        words = "retention has run out" if is_late else f"changes expire in {table.time_left}"
        deadline = tag("strong", words, title=moment(table.expires_at))
    heading = (_badge(table.status), tag("b", table.table), tag("small", ", ".join(facts)))
    return tag(
        "details",
        tag("summary", *heading, deadline),
        tag("pre", "\n".join(table.details())),
        class_="card item",
        open="" if is_open else None,
    )


def _duration(seconds: float) -> str:
    return f"{seconds:.1f} s" if seconds < 600 else span(timedelta(seconds=seconds))


def _grid(heads: Sequence[str], rows: Iterator[Html], *, numbers_from: int) -> Html:
    cells = (tag("th", h, class_="n" if i >= numbers_from else None) for i, h in enumerate(heads))
    table = tag("table", tag("thead", tag("tr", *cells)), tag("tbody", *rows))
    return tag("div", table, class_="card scroll")


def _numbers(*values: object) -> Html:
    return joined(tag("td", f"{v:,}" if isinstance(v, int) else v, class_="n") for v in values)


def _runs(runs: Sequence[PastRun]) -> Iterator[Html]:
    def row(run: PastRun) -> Html:
        parts = run.tables.values()
        return tag(
            "tr",
            tag("td", moment(run.at)),
            tag("td", _badge(run.outcome)),
            tag("td", tag("code", run.run_id)),
            _numbers(
                len(parts),
                sum(each.status in ("failed", "held") for each in parts),
                sum(each.rows_read for each in parts),
                run.rows_written,
                sum(each.rows_deleted for each in parts),
                _duration(run.seconds) if run.seconds else "-",
            ),
        )

    if not runs:
        return
    yield _legend("One bar per run, in the colour of its worst table.", "ok", "held", "failed")
    yield tag(
        "div",
        bars("Rows written", runs, lambda run: run.rows_written, lambda rows: f"{rows:,.0f}"),
        bars("Duration", runs, lambda run: run.seconds or 0, _duration),
        class_="charts",
    )
    heads = ("Ended", "Outcome", "Run", "Tables", "Stopped", "Read", "Written", "Deleted", "Time")
    grid = _grid(heads, map(row, reversed(runs)), numbers_from=3)
    yield _folded(f"The last {counted(len(runs), 'run')}", grid)


def _timeline(events: Sequence[PastEvent]) -> Iterator[Html]:
    # A first run creates every table, and would crowd out the changes that matter.
    creations: dict[str, list[PastEvent]] = defaultdict(list)
    entries: list[list[PastEvent]] = []
    for each in events:
        if each.event.kind != "created":
            entries.append([each])
            continue
        if each.run_id not in creations:
            entries.append(creations[each.run_id])
        creations[each.run_id].append(each)
    shown = reversed(entries[-_MOST_EVENTS:])
    days = [
        tag("div", tag("h3", f"{day:%A, %Y-%m-%d}"), cards, class_="day")
        for day, found in groupby(shown, key=lambda entry: entry[0].at.date())
        for cards in [tag("ol", *map(_entry, found), class_="card")]
    ]
    yield from days[:_OPEN_DAYS]
    if rest := days[_OPEN_DAYS:]:
        yield _folded(counted(len(rest), "earlier day"), *rest)
    if len(entries) > _MOST_EVENTS:
        yield tag("small", f"These are the latest {_MOST_EVENTS:,}. drift history lists all.")


def _entry(entry: Sequence[PastEvent]) -> Html:
    first, event = entry[0], entry[0].event
    names = ", ".join(each.table for each in entry)
    if len(entry) > _NAMES_IN_FULL:
        text = tag("details", tag("summary", counted(len(entry), "table")), tag("small", names))
    else:
        text = tag("div", tag("b", names), " ", sentence(event) if len(entry) == 1 else None)
    time = tag("time", f"{first.at:%H:%M}", title=f"{moment(first.at)}, run {first.run_id}")
    return tag("li", time, _event_badge(event), text, class_="item")


def _event_badge(event: SchemaEvent) -> Html:
    if event.detail.has_stopped:
        return _badge("stopped", "held")
    if event.kind == "incompatible":
        return _badge("migrated" if event.action == "migrate_target" else "handled", "ok")
    return _badge(event.kind, "held" if event.kind in _WORTH_A_LOOK else "plain")


def _tables(status: Status, runs: Sequence[PastRun]) -> Iterator[Html]:
    def row(table: TableStatus) -> Html:
        last = next(
            (r.tables[table.table] for r in reversed(runs) if table.table in r.tables), None
        )
        return tag(
            "tr",
            tag("td", _badge(table.status)),
            tag("td", table.table, class_="name", title=table.target),
            tag("td", ", ".join(filter(None, (table.owner, table.layer))) or "-"),
            tag("td", table.read or "-", title=table.place),
            tag("td", strip(table.table, runs)),
            _numbers(
                status.ago(table.last_success),
                table.time_left,
                *((last.rows_written, _duration(last.seconds)) if last else ("-", "-")),
            ),
            class_="item",
        )

    if status.tables:
        note = "Written and Time are of the table's last run."
        yield _legend(note, "ok", "unchanged", "held", "failed")
        heads = ("Status", "Table", "Owner, layer", "Reader", "Recent runs", "Last success")
        rows = map(row, status.tables)
        yield _grid((*heads, "Retention left", "Written", "Time"), rows, numbers_from=5)
