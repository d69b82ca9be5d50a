"""One writer at a time on a control table that no file lock can reach.

A run appends its claim and then looks for others. Of two that do so at once, at least one sees
the other, so both cannot go on. A claim that is not renewed lapses.
"""

import logging
import random
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from drift.engine.failures import summarise
from drift.engine.sql import literal
from drift.errors import DriftError, StartError
from drift.state.claim import holder_name
from drift.state.stores import FORMAT_VERSION, Row, Store

log = logging.getLogger("drift")

TERM = timedelta(minutes=5)
_POLL_SECONDS = 5.0
_ATTEMPTS = 3


class LeaseLost(DriftError):
    """Another run has taken over the control table."""


@dataclass(frozen=True)
class _Claim:
    run_id: str
    holder: str
    until: datetime


class Lease(Store):
    """A store that writes only while its run holds the lease. Every commit renews it."""

    def __init__(
        self,
        store: Store,
        *,
        place: str,
        run_id: str,
        term: timedelta = TERM,
        now: Callable[[], datetime] = lambda: datetime.now(UTC),
    ) -> None:
        self._store, self._place, self._run_id = store, place, run_id
        self._term, self._now = term, now
        self._renewed = now()
        self._lock, self._is_ending = threading.RLock(), threading.Event()
        self._is_held = False
        self._lost_to: str | None = None

    def take(self, *, wait_seconds: int = 0) -> None:
        deadline, attempts = time.monotonic() + wait_seconds, 0
        while True:
            others = self._others()
            rival = self._live(others)
            if not rival:
                # Recording a claim as lapsed is what stops its run, should that be alive.
                self._commit([self._row("lapsed", run_id=each.run_id) for each in others])
                if not (rival := self._live(self._others())):
                    break
                self._commit([], "released")
                if (attempts := attempts + 1) < _ATTEMPTS:
                    time.sleep(random.uniform(0, _POLL_SECONDS))  # It may have stepped back too.
                    continue
            if (left := deadline - time.monotonic()) <= 0:
                raise StartError(
                    f"The control table {self._place} is in use by {rival.holder}. Run again when "
                    f"it has finished. If it has died, its lease lapses at {rival.until:%H:%M:%S} "
                    "UTC."
                )
            time.sleep(min(left, _POLL_SECONDS))
        self._is_held = True
        threading.Thread(target=self._keep, name="lakedrift-lease", daemon=True).start()

    def end_with_next_commit(self) -> None:
        self._is_ending.set()

    def release(self) -> None:
        self._is_ending.set()
        try:
            with self._lock:
                if self._is_held:
                    self._commit([], "released")
        except Exception as error:
            log.warning("warning: the lease was not released, and will lapse: %s", summarise(error))

    def confirm(self) -> None:
        """Raise if the lease is lost. It costs nothing while the renewals are on time."""
        if self._lost_to or self._is_overdue:
            with self._lock:
                self._require_held()

    def query(self, select: Callable[[str], str]) -> list[Row]:
        return self._store.query(select)

    def append(self, rows: Sequence[Mapping[str, Any]]) -> None:
        with self._lock:
            self._require_held()
            self._commit(rows, "released" if self._is_ending.is_set() else "held")

    def count_files(self) -> int:
        return self._store.count_files()

    def compact(self, *, delete_where: str, keep_hours: int) -> None:
        with self._lock:
            self._require_held()
            self._store.compact(delete_where=delete_where, keep_hours=keep_hours)

    @property
    def _is_overdue(self) -> bool:
        # The rest of the term is left for a slow commit, and for clocks that differ.
        return self._now() - self._renewed > self._term * 2 / 3

    def _keep(self) -> None:
        while not (self._is_ending.wait(self._term.total_seconds() / 12) or self._lost_to):
            try:
                with self._lock:
                    if self._is_held and self._now() - self._renewed > self._term / 3:
                        self._require_held()
                        self._commit([])
            except Exception as error:
                log.warning("warning: the lease was not renewed: %s", summarise(error))

    def _require_held(self) -> None:
        if not self._lost_to:
            if self._is_overdue:
                self._commit([])  # As when taking it: claim first, and look second.
            lapses = self._store.query(
                lambda ledger: (
                    f"SELECT message FROM {ledger} WHERE record = 'lease' AND status = 'lapsed' "
                    f"AND run_id = {literal(self._run_id)}"
                )
            )
            self._lost_to = lapses[0]["message"] if lapses else None
        if self._lost_to:
            self._is_held = False
            raise LeaseLost(
                f"This run's lease on the control table {self._place} lapsed, and {self._lost_to} "
                "took over. This run records nothing more, and the next one goes on from what is "
                "recorded."
            )

    def _commit(self, rows: Sequence[Mapping[str, Any]], status: str = "held") -> None:
        own = self._row(status, run_id=self._run_id)
        self._store.append([*rows, own])
        self._renewed = own["recorded_at"]
        self._is_held &= status == "held"

    def _row(self, status: str, *, run_id: str) -> Row:
        return {
            "format_version": FORMAT_VERSION,
            "sequence": 0,  # Only the holder may number rows.
            "recorded_at": self._now(),
            "run_id": run_id,
            "record": "lease",
            "status": status,
            "seconds": self._term.total_seconds(),
            "message": holder_name(self._run_id),
        }

    def _others(self) -> list[_Claim]:
        return [
            _Claim(row["run_id"], row["holder"], since + timedelta(seconds=row["term"]))
            for row in self._store.query(_open_claims)
            if row["run_id"] != self._run_id
            for since in [row["renewed"].astimezone(UTC)]
        ]

    def _live(self, claims: Sequence[_Claim]) -> _Claim | None:
        return next((claim for claim in claims if claim.until > self._now()), None)


def _open_claims(ledger: str) -> str:
    """A run that stepped back may claim again; one that was recorded as lapsed may not."""
    return f"""
        SELECT * FROM (
            SELECT run_id, max(message) AS holder, max(seconds) AS term,
                max(CASE WHEN status = 'held' THEN recorded_at END) AS renewed,
                max(CASE WHEN status = 'released' THEN recorded_at END) AS released,
                count(CASE WHEN status = 'lapsed' THEN 1 END) AS lapses
            FROM {ledger} WHERE record = 'lease' GROUP BY run_id) AS claims
        WHERE lapses = 0 AND (released IS NULL OR released < renewed)"""
