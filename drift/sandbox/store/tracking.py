"""A table's Change Tracking history."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from drift.sandbox.values.types import Row

# The row's sort key, I, U or D, and the row, which has the key as it was spelled.
Event = tuple[Row, str, Row]


@dataclass(eq=False)
class Tracking:
    # Of the internal table, which is made anew each time tracking is enabled.
    id: int
    created: int
    begin_version: int
    min_valid_version: int
    cleanup_version: int | None = None
    commits: list[tuple[int, list[Event]]] = field(default_factory=list)

    def restart(self, version: int) -> None:
        self.begin_version = self.min_valid_version = version
        self.commits = []

    def clean_up(self, version: int) -> None:
        self.cleanup_version = self.min_valid_version = version
        self.commits = []

    def changes(self, since: int | None, key_slots: list[int]) -> Iterator[Row]:
        """The rows of CHANGETABLE: each key's net change."""
        net: dict[Row, tuple[int, int | None, str, str, Row]] = {}
        for version, events in self.commits:
            if since is not None and version <= since:
                continue
            for key, operation, row in events:
                earlier = net.get(key)
                created = version if operation == "I" else earlier[1] if earlier else None
                net[key] = version, created, earlier[2] if earlier else operation, operation, row
        for version, created, first, last, row in net.values():
            operation = "D" if last == "D" else "I" if first == "I" else "U"
            yield version, created, operation, None, None, *[row[slot] for slot in key_slots]


def events(removed: dict[Row, Row], added: dict[Row, Row]) -> list[Event]:
    found = [(key, "D", row) for key, row in removed.items() if key not in added]
    return found + [(key, "U" if key in removed else "I", row) for key, row in added.items()]
