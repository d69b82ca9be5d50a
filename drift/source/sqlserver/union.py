"""Many SELECTs with different columns as one statement, since each statement costs two logins."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

PART = "part"


@dataclass(frozen=True)
class Branch:
    """`values` are T-SQL, each with its kind. Only values of one kind share a column.

    Two types must never be of one kind, or the server would convert one to the other in silence.
    """

    part: int  # to which its rows belong
    values: Sequence[tuple[Hashable, str]]
    rest: str  # from FROM on


def places(kinds: Iterable[Hashable]) -> Iterator[tuple[Hashable, int]]:
    """The column for each value: the first of its kind, the second, and so on."""
    seen = Counter[Hashable]()
    for kind in kinds:
        seen[kind] += 1
        yield kind, seen[kind]


class Union:
    def __init__(self, branches: Sequence[Branch], name: Callable[[Hashable, int], str]) -> None:
        """The branches of one part have the same kinds, in the same order.

        `name` names a column, given its kind and its number.
        """
        names: dict[tuple[Hashable, int], str] = {}
        self._columns: dict[int, list[str]] = {}
        for branch in branches:
            self._columns[branch.part] = [
                names.setdefault(place, name(place[0], len(names)))
                for place in places(kind for kind, _ in branch.values)
            ]
        self.sql = " UNION ALL ".join(
            self._select(branch, list(names.values()), is_first=not i)
            for i, branch in enumerate(branches)
        )

    def _select(self, branch: Branch, names: Sequence[str], *, is_first: bool) -> str:
        own = zip(self._columns[branch.part], branch.values, strict=True)
        values = {PART: str(branch.part)} | dict.fromkeys(names, "NULL")
        values |= {name: value for name, (_, value) in own}
        items = (f"{value} AS {name}" if is_first else value for name, value in values.items())
        return f"SELECT {', '.join(items)} {branch.rest}"

    def rows_of(self, part: int, rows: pa.Table) -> pa.Table:
        """The part's rows among the statement's, with its own columns in their order."""
        return rows.select(self._columns[part]).filter(pc.equal(rows[PART], part))
