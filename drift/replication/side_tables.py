"""A target's quarantine and child tables, also where the control table has no record of them.

That is so after its loss, and after a run that was killed while it made them.
"""

import json
from collections.abc import Mapping

from drift.config.guard import Guard
from drift.replication.leftovers import names_in_child
from drift.replication.places import require_role, role_of
from drift.replication.table import Table
from drift.rows.hashes import fingerprint
from drift.schema.columns import OWN_PREFIX, Column, Shape
from drift.state.model import Columns
from drift.target.locate import quarantine_name, related_stem
from drift.target.protocol import (
    KEY_PROPERTY,
    QUARANTINE_OF,
    SOURCE_PROPERTY,
    WRITER_PROPERTY,
    Description,
    Target,
)


def own_quarantine(table: Table) -> Target | None:
    """A table that has never discarded a row does not mind another one in that place."""
    target = table.executor.side_table(quarantine_name(table.state))
    found = target.describe()
    if table.state.batches:
        require_role(found, target.name, "quarantine table")
        return target if found else None
    own = [QUARANTINE_OF + name for name in (table.result.table, *table.state.former_names)]
    return target if found and found.properties.get(SOURCE_PROPERTY) in own else None


def unrecorded_children(root: Table, guard: Guard) -> dict[str, Shape]:
    """Of a target that is being adopted. By its name, each one's columns once `guard` is obeyed."""
    may_nest = root.settings.json_columns or guard.rules or root.result.read == "dataframe"
    if not (may_nest and root.found) or root.state.revision:
        return {}
    stem, prefix = related_stem(root.target.name), f"{root.result.table}__"
    recorded = {name for name, state in root.state.children.items() if state.shape}
    children = {}
    for place in root.target.neighbours(stem):
        found = root.executor.side_table(place).describe()
        if not (found and role_of(found) == "child table"):
            continue
        before, _, name = found.properties[SOURCE_PROPERTY].partition(prefix)
        if not before and name.lower() not in recorded:
            children[name] = _shape_of(name, found, guard)
    return children


def record_children(root: Table, children: Mapping[str, Shape]) -> None:
    """Those that an adoption does not write to must still be known to later runs and erasures."""
    for name, shape in children.items():
        child = root.child(name)
        if found := child.open():
            writer_id = found.properties.get(WRITER_PROPERTY)
            child.store.take_over(Columns(shape, "merge"), found.revision, writer_id)


def _shape_of(child: str, found: Description, guard: Guard) -> Shape:
    key, columns = tuple(json.loads(found.properties[KEY_PROPERTY])), []
    for field in (f for f in found.fields if f.name in key or not f.name.startswith(OWN_PREFIX)):
        names = () if field.name in key else names_in_child(child, field.name)
        is_hashed = any(guard.treatment(name) == "hash" for name in names)
        hashed = fingerprint(guard.key) if is_hashed and guard.key else None
        columns.append(Column(field.name, field.type, hashed=hashed))
    return Shape(tuple(columns), key)
