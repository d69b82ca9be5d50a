"""What the databases of a combined target must agree on."""

from collections.abc import Sequence

from drift.codes import Code
from drift.errors import TableError
from drift.modes.base import WriteMode
from drift.replication.tenants.tenant import Tenant
from drift.schema.columns import DATABASE, Shape, is_digit, named
from drift.spark.sql import literal
from drift.state.model import Progress, TableState

_KEEPS_ITS_WAY = (
    "A combined target keeps its way of writing. Put write and read back, or set another "
    "combine_as."
)


def require_alike(mode: WriteMode, shape: Shape, others: Sequence[TableState]) -> None:
    hashed = {column.name.lower() for column in shape.columns if column.hashed}
    for other in others:
        assert other.shape
        if other.write != mode.name:
            raise TableError(
                f"The combined target has the rows of {other.database} by {other.write}, and "
                f"this table's would come by {mode.name}. Nothing was written. {_KEEPS_ITS_WAY}",
                Code.WRITE_MODE_CHANGED,
            )
        if _key_of(other.shape) != _key_of(shape):
            raise TableError(
                f"Its key is ({', '.join(shape.key)}), and the combined target goes by "
                f"({', '.join(other.shape.key)}), as in {other.database}. Nothing was written. "
                "A combined target keeps its key. If this table still has those columns, name them "
                "as primary_key. If not, set another combine_as once all databases have changed.",
                Code.KEY_CHANGED,
            )
        for theirs in (c for c in other.shape.columns if c.hashed or c.name.lower() in hashed):
            if (own := named(shape.columns, theirs.name)) and own.hashed != theirs.hashed:
                raise TableError(
                    f"{own.name}: hash_columns or hash_key has changed, or is not as for "
                    f"{other.database}, whose rows the combined target has. Nothing was written. "
                    "Hash the column as there, or set another combine_as.",
                    Code.HASHING_CHANGED,
                )


def require_alone(tenant: Tenant, mode: WriteMode) -> None:
    """For another way of writing. After the loss of a control table, only rows tell of others."""
    others = tenant.shared.target.read().where(f"{DATABASE} <> {literal(tenant.database)}")
    if not others.isEmpty():
        raise TableError(
            f"The combined target has the rows of other databases, and is not {mode.contents}. "
            f"Nothing was written. {_KEEPS_ITS_WAY}",
            Code.WRITE_MODE_CHANGED,
        )


def require_one_name(own: TableState, now: Progress | None, others: Sequence[TableState]) -> None:
    """A database that joins under a second name would be in the target twice."""
    for other in () if own.revision or not now else others:
        assert now and own.database and other.database
        is_same = _where(other.server, other.database) == _where(now.server, own.database)
        if is_same or other.database.lower() == own.database.lower():
            raise TableError(
                f"The combined target has this database's rows under the name {other.database}. "
                f"Nothing was written. Give its entry the label {other.database}, or first run "
                f"drift erase --tenant {other.database}.",
                Code.SETTINGS_DO_NOT_FIT,
            )


def _where(place: str | None, database: str) -> str:
    """A place names its database only if that has a label."""
    return (place if place and "/" in place else f"{place}/{database}").lower()


def _key_of(shape: Shape) -> set[str]:
    """A database goes by a seventh digit only once one of its own keys has one."""
    return {name.lower() for name in shape.key if not is_digit(name)}
