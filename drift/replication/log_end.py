"""Where a change log ends, by its own entries. The control table may be new, or an old copy."""

import re

from drift.replication.table import Table
from drift.schema.columns import POSITION, named
from drift.target.protocol import SOURCE_PROPERTY

_NUMBERED = re.compile(r"(\d{10}):([^:]*)")


def go_to_end(table: Table) -> str:
    """Number the next append after the newest entry, and return that entry's label."""
    if not (table.found and named(table.found.fields, POSITION)):
        return ""
    newest = table.read().selectExpr(f"max({POSITION})").collect()[0][0]
    if not (parts := _NUMBERED.match(str(newest))):
        return ""
    if int(parts[1]) > table.state.appends:
        table.store.fall_behind(appends=int(parts[1]))
    # Another table's label says nothing of this one's changes.
    return parts[2] if table.found.properties.get(SOURCE_PROPERTY) == table.result.table else ""
