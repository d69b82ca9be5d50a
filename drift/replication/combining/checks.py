"""What the databases of a combined target must agree on."""

from collections.abc import Sequence

from drift.errors import TableError
from drift.replication.modes.base import WriteMode
from drift.schema.columns import Shape
from drift.state.model import TableState


def require_alike(mode: WriteMode, shape: Shape, others: Sequence[TableState]) -> None:
    for other in others:
        assert other.shape
        if other.write != mode.name:
            raise TableError(
                f"The combined target has the rows of {other.database} by {other.write}, and "
                f"this table's would come by {mode.name}. Nothing was written. Give all its "
                "databases the same write and read, or set another combine_as to begin anew."
            )
        if {name.lower() for name in other.shape.key} != {name.lower() for name in shape.key}:
            raise TableError(
                f"Its key is ({', '.join(shape.key)}), and the combined target goes by "
                f"({', '.join(other.shape.key)}), as in {other.database}. Nothing was written. "
                "Name those columns as primary_key, or set another combine_as to begin anew."
            )
