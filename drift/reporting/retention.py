"""How long SQL Server still keeps the changes that a table has not read."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from drift.reporting.words import moment, span
from drift.state.model import TableState
from drift.state.records import Record

# The fractions of the retention at which a stopped table is announced again.
REMINDERS = (0.5, 0.8)
SENTENCE_START = "Unread changes "


@dataclass(frozen=True)
class Expiry:
    read_at: datetime
    retention: timedelta

    @staticmethod
    def of(state: TableState | None, success: Record | None) -> "Expiry | None":
        """None for a table without Change Tracking or CDC, which has nothing to lose."""
        if not (state and state.retention_seconds and state.position and success):
            return None
        # The position was taken before the rows were read.
        read_at = success.recorded_at - timedelta(seconds=success.seconds)
        return Expiry(read_at, timedelta(seconds=state.retention_seconds))

    @property
    def at(self) -> datetime:
        return self.read_at + self.retention

    def reminders_due(self, now: datetime) -> int:
        return sum(now - self.read_at >= self.retention * fraction for fraction in REMINDERS)

    def sentence(self, now: datetime) -> str:
        if now >= self.at:
            return (
                f"{SENTENCE_START}may have expired at {moment(self.at)}; if so, it takes a reload."
            )
        return (
            f"{SENTENCE_START}expire in {span(self.at - now)}, at {moment(self.at)}; "
            "after that it takes a reload."
        )
