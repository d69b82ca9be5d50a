"""Which tables a run has to itself. Runs whose claims do not meet go side by side."""

import getpass
import os
import socket
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime

from drift.codes import Code
from drift.errors import StartError

Tables = Mapping[str, str]  # the target of each, by the table's name


class InUse(StartError):
    """Other runs have every table that this one wants."""

    code = Code.IN_USE


@dataclass(frozen=True)
class Claim:
    run_id: str
    holder: str
    keys: frozenset[str]
    until: datetime | None = None  # for a lease

    @property
    def refusal(self) -> str:
        lapse = self.until and f" If it has died, its lease lapses at {self.until:%H:%M:%S} UTC."
        return f"in use by {self.holder}. Run again when it has finished.{lapse or ''}"


def keys_of(tables: Tables) -> frozenset[str]:
    """Targets count too, since two jobs may give different tables the same one."""
    return frozenset((*tables, *(target.lower() for target in tables.values() if target)))


def rivals(tables: Tables, claims: Iterable[Claim]) -> dict[str, Claim]:
    """For each of the tables that another run has, that run's claim."""
    return {
        name: claim
        for claim in claims
        for name, target in tables.items()
        if claim.keys & keys_of({name: target})
    }


def without(tables: Tables, taken: Mapping[str, Claim]) -> Tables:
    return {name: target for name, target in tables.items() if name not in taken}


def user_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container may run under a number that has no name.
        return f"user {os.getuid()}" if hasattr(os, "getuid") else "unknown"


def holder_name(run_id: str) -> str:
    return f"run {run_id} of {user_name()}@{socket.gethostname()} (process {os.getpid()})"
