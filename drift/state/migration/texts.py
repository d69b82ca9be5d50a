"""Codes and values for what formats 1 and 2 stored as English.

The patterns quote the messages of those formats, so they stay as they are when a message changes.
Each function takes a row or parsed JSON, and returns it in today's format.
"""

import json
import re
from typing import Any

from drift.codes import CATCH_ALL, Code
from drift.schema.events import Drift
from drift.state.digests import digest_of

Document = dict[str, Any]

# The first that fits counts. A message that quotes another comes before it.
_MESSAGES = (
    (Code.PAUSED, r"^It was paused by "),
    (Code.SKIP_WAITS, r"^Before its reload, the log must take"),
    (Code.RELOAD_WAITS, r"^A reload is needed: "),
    (Code.REMOVAL_WAITS, r"^This would remove "),
    (Code.CHANGES_LOST, r"^Changes were lost: "),
    (Code.TABLE_DROPPED, r"^It was dropped from the source"),
    (Code.TABLE_LOADED_ANEW, r"^It was renamed to .* is loaded as a new table"),
    (Code.TABLE_RENAMED, r"^It was renamed to "),
    (Code.DATABASE_GONE, r"^The database is gone from the server"),
    (Code.PERSONAL_DATA, r"^The column .* may be the excluded "),
    (Code.CONTRACT_FROZEN, r"\n- schema_contract \w+=freeze: "),
    (Code.DATA_INVALID, r"^DataValidationError: "),
    (Code.COLUMN_RENAMED, r"\n- on_rename=fail: "),
    (Code.DRIFT_NEEDS_APPROVAL, r"=require_approval: |on_schema_drift_action=fail\b"),
    (
        Code.VALUES_DO_NOT_FIT,
        r"\n- on_schema_drift_action\S+: [^\n]* would change as |^Cannot migrate |^Keys collide: "
        r"|^type_overrides: |holds a lone surrogate|, the partition column .* holds "
        r"|No row was written\.|too long for PostgreSQL's index",
    ),
    (Code.DRIFT_WAITS, r"=fail_once: .*the first run after the wait"),
    (Code.DRIFT_FAILS_ONCE, r"=fail_once: "),
    (Code.TARGET_DIFFERS, r"^differs: "),
    (
        Code.SYNC_FIRST,
        r"Run sync( first)?\.$|See drift status\.$|Run the sync to create it"
        r"|^A schema change was interrupted",
    ),
    (Code.HASHING_CHANGED, r"hash_columns or hash_key has changed"),
    (Code.LOSS_WAITS, r"^The target holds a history, and|run drift approve[: ]"),
    (
        Code.KEY_CHANGED,
        r"^The table has no key now|^Its key is \(|^primary_key was \(|Name the old key as",
    ),
    (Code.KEY_NOT_UNIQUE, r"^primary_key \(.*\) is not unique"),
    (
        Code.WRITE_MODE_CHANGED,
        r"^It was written by |^The target holds |^The combined target has the rows of ",
    ),
    (Code.TARGET_UNKNOWN, r"the control table has no record of it|run sync --adopt"),
    (
        Code.TARGET_TAKEN,
        r" is the (place|target) of |, is taken( by |\.)|, is another table's\. Move it",
    ),
    (Code.TARGET_MOVED, r" was written at another place, "),
    (Code.OTHER_WRITER, r"Stop the other writer"),
    (Code.QUARANTINE_GONE, r" that waited in it cannot be replayed"),
    (Code.IN_USE, r" is in use by "),
    (
        Code.TABLE_NOT_FOUND,
        r"^The table is gone: |^The pattern matches no |^There is no such table",
    ),
    (
        Code.PASSING_FAILURE,
        r"[Tt]he next run (tries again|reloads it)|Run (the sync )?again|which starts anew"
        r"|^A reload starts from|reach different replicas|^Cannot reach SQL Server",
    ),
    (
        Code.TARGET_REFUSED,
        r"^The catalog (refuses|needs a location)|when this EMR cluster ends|^PostgreSQL refused "
        r"| has the encoding | may not create |^Nothing was written to ",
    ),
    (Code.GRANT_MISSING, r"GRANT [A-Z ]+ (ON|TO) |CREATE USER "),
    (Code.NAMES_COLLIDE, r"^Two (fields|lists) would share|^Under naming: snake_case"),
    (
        Code.SETTINGS_DO_NOT_FIT,
        r"^(write: history|json_columns|CDC|A watermark|It) needs |^The stored rows lack "
        r"|^\w+ (\(.*\) )?(names|needs) |needs its parent's key|^No column is selected"
        r"|Check the (settings that name it|table's where)|source\.query_timeout"
        r"|^Change Tracking names rows|so set read: full or|^The watermark_column |so lookback must"
        r"|^SQL Server cannot tell the columns| is not selected, so rows| bytes\. Shorten ",
    ),
    (
        Code.COLUMN_UNSUPPORTED,
        r" cannot have every column|^A JSON column has over|must hold plain values|occurs twice or"
        r"|that Spark cannot read|(List it in|out with) exclude_columns",
    ),
    (Code.NOT_STARTED, r"^SQL Server at \S+ refused |\bTLS\b|trustStore|^Spark lacks "),
    (Code.READER_UNAVAILABLE, r"Change Tracking|\bCDC\b|capture|snapshot isolation|another read"),
)
_EXPIRY = "\nUnread changes "
_TYPE = r"\S+(?: as text)?"


def code_of(message: str, table: str = "") -> Code:
    """The table's name is cut off first, since it may hold any word."""
    name = re.escape(table)
    text = re.sub(rf"^(Error \w+ {name}: |{name} is held: |{name} )", "", message)
    text = text.partition(_EXPIRY)[0]
    return next((code for code, words in _MESSAGES if re.search(words, text, re.S)), Code.OTHER)


def history(row: Document) -> Document:
    """A row of the control table, with as many of its columns as were selected."""
    if not (message := row.get("message")):
        return row
    if row["record"] == "event":
        return row | {"detail": json.dumps(_detail(row["kind"], row["column_name"], message))}
    if row["record"] not in ("run", "table_run", "verification"):
        return row
    detail = json.loads(row.get("detail") or "{}") | {"error_code": _code_of_row(row)}
    return row | {"message": message.partition(_EXPIRY)[0], "detail": json.dumps(detail)}


def state(document: Document) -> Document:
    """One table's own state, and not the states that it holds."""
    if intent := document.get("intent"):
        document = document | {"intent": intent | {"events": _events(intent.get("events", ()))}}
    if not (held := document.get("held")):
        return document
    question = re.sub(r" To (retire it|go on into the same target), run drift approve\.$", "", held)
    return document | {"held": question, "held_code": code_of(held)}


def approval(document: Document) -> Document:
    held = document.get("held")
    kept = {name: value for name, value in document.items() if name != "held"}
    return kept | {"held_code": code_of(held) if held else None}


def pause(document: Document) -> Document | None:
    """None stands for a table that was resumed."""
    if not (note := document.get("note")):
        return None
    signature, _, at = note.removesuffix(" UTC)").rpartition(" (at ")
    return _signed(signature) | {"at": f"{at.replace(' ', 'T')}:00Z"}


def alerts(document: Document, last: Document | None, table_state: Document | None) -> Document:
    """`last` is the row of the table's newest run, or for the run itself, of the newest run.

    A cause was stored as a digest of its message. The one that still stands is that row's.
    """
    causes = []
    if document.get("causes") and last and last.get("message"):
        drifts = sorted((table_state or {}).get("pending", ()), key=lambda d: str(Drift(**d)))
        code, message = _code_of_row(last), last["message"].partition(_EXPIRY)[0]
        digest = digest_of(message) if code in CATCH_ALL else None
        causes.append({"code": code, "drifts": drifts, "digest": digest})
    unsent = [each | {"alert": _alert(each["alert"])} for each in document.get("unsent", ())]
    return document | {"causes": causes, "unsent": unsent}


def _code_of_row(row: Document) -> Code:
    return _code_of_stop(row["message"], row.get("source_table"))


def _code_of_stop(message: str, table: str | None) -> Code:
    return code_of(message, table) if table else Code.NOT_STARTED


def _alert(alert: Document) -> Document:
    code = _code_of_stop(alert["message"], alert.get("table")) if alert.get("message") else None
    return alert | {"error_code": code, "schema_update": _events(alert.get("schema_update", ()))}


def _events(events: list[Document]) -> list[Document]:
    return [
        each | {"detail": _detail(each["kind"], each.get("column"), each.get("note") or "")}
        for each in events
    ]


def _signed(signature: str) -> Document:
    by, _, reason = signature.removeprefix("by ").partition(": ")
    return {"by": by, "reason": reason or None}


def _detail(kind: str, column: str | None, note: str) -> Document:
    if kind in ("approved", "paused", "resumed"):
        return _signed(note)
    detail: Document = {}
    remarks = []
    for clause in filter(None, note.split("; ")):
        if values := _values_in(clause, of_column=bool(column)):
            detail |= values
        else:
            remarks.append(clause)
    return detail | {"remarks": remarks}


def _values_in(clause: str, *, of_column: bool) -> Document | None:
    if found := re.fullmatch(r"([\d,]+) value\(s\) would change as .+", clause):
        return {"misfits": int(found[1].replace(",", ""))}
    of_columns = (
        rf"(?P<old_declared>{_TYPE}) became (?P<declared>{_TYPE})",
        r"declared as (?P<declared>.+)",
        r"was (?P<old_name>.+)",
    )
    of_tables = r"was renamed from (?P<old_name>.+)", r"was renamed to (?P<new_name>.+)"
    for pattern in of_columns if of_column else of_tables:
        if found := re.fullmatch(pattern, clause):
            return found.groupdict()
    fixed: dict[str, Document] = {
        "the table stopped": {"has_stopped": True},
        "changed in place": {"method": "in_place"},
        "the target was rewritten": {"method": "rewrite"},
    }
    return fixed.get(clause)
