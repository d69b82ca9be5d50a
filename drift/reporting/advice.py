"""What the person on call should do about a table that has stopped."""

import re
import shlex
from dataclasses import dataclass

RUNBOOK = "docs/runbook.md"


@dataclass(frozen=True)
class Cause:
    entry: str  # of the runbook
    words: str  # by which its messages are known
    command: str | None = None  # that moves it on, with {table}
    heals: bool = False  # with no person
    when: str = "Run"  # the words before the command


_APPROVE, _DOCTOR = "approve {table}", "doctor --tables {table}"
# The first that fits counts.
CAUSES = (
    Cause("paused", "was paused by", "resume {table}"),
    Cause(
        "a-table-or-a-database-is-gone", "is gone from the server|is loaded as a new", heals=True
    ),
    Cause("a-table-or-a-database-is-gone", "was dropped from|was renamed to", _APPROVE),
    Cause(
        "a-column-may-hold-personal-data",
        "may be the excluded",
        _APPROVE,
        when="Look at the column first. If it is personal, add it to exclude_columns or "
        "hash_columns. Only if it may be copied to the lake, run",
    ),
    Cause("hashing-has-changed", "hash_columns or hash_key has changed"),
    Cause("a-contract-or-an-expectation-is-broken", r"=freeze", _APPROVE),
    Cause("a-contract-or-an-expectation-is-broken", "fails its expectations|DataValidationError"),
    Cause("a-column-changed-its-type", "fail_once: .*action=fail to", _APPROVE),
    Cause("a-column-changed-its-type", "fail_once: this run fails", heals=True),
    Cause("a-column-was-renamed", "on_rename=fail", _APPROVE),
    Cause("a-column-changed-its-type", "(?s)Schema drift detected.*drift approve", _APPROVE),
    Cause("values-do-not-fit", r"would change as|Cannot migrate|Keys collide|surrogate|partition"),
    Cause("a-reload-waits", "A reload is needed|This would remove|Before its reload", _APPROVE),
    Cause("changes-were-lost", "Changes were lost", "sync --reload --tables {table}"),
    Cause("the-target-is-not-known", "no record of it|--adopt", "sync --adopt --tables {table}"),
    Cause("the-lake-has-moved", "was written at another place"),
    Cause("the-key-or-the-write-mode-has-changed", "only the lake|appended again", _APPROVE),
    Cause("the-key-or-the-write-mode-has-changed", r"The target holds|combined target|\bkey\b"),
    Cause("the-target-differs", r"differs: |row\(s\) behind", "verify --repair --tables {table}"),
    Cause("a-grant-is-missing", "GRANT |CREATE USER|not visible", _DOCTOR),
    Cause("cdc-or-change-tracking-is-off", "Change Tracking|CDC|capture", _DOCTOR),
    Cause("a-passing-failure", r"next run (tries|reloads)|Run again|in use by", heals=True),
)
OTHER = Cause("any-other-error", "", "sync --verbose --tables {table}")


def cause_of(error: str) -> Cause:
    return next((each for each in CAUSES if re.search(each.words, error)), OTHER)


def advise(table: str, error: str, settings_file: str | None, *, deadline: str | None) -> str:
    """`deadline` is when SQL Server drops the changes that the table has not read."""
    cause = cause_of(error)
    if cause.heals:
        when = "the first run after the wait" if "fail_once_wait ends" in error else "the next run"
        lines = [f"Nobody needs to act: {when} goes on by itself."]
    else:
        by = f" before {deadline}, or the table will need a reload" if deadline else ""
        lines = [f"A person needs to act{by}."]
    if cause.command:
        command = cause.command.format(table=shlex.quote(table))
        file = shlex.quote(settings_file or "SETTINGS.yaml")
        lines.append(f"{cause.when}: drift {command} -c {file}")
    return "\n".join([*lines, f"See {RUNBOOK}#{cause.entry}"])
