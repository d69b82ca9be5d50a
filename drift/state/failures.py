"""What is said of a control table that cannot be opened or created."""

from collections.abc import Iterator
from contextlib import contextmanager

from drift.errors import DriftError, StartError, TableError
from drift.spark.failures import summarise


@contextmanager
def reaching(place: str) -> Iterator[None]:
    try:
        yield
    except TableError as error:  # There is no table whose failure it could be.
        raise StartError(f"Cannot create the control table. {error}") from error
    except DriftError:
        raise
    except Exception as error:
        raise StartError(
            f"Cannot open the control table {place}: {summarise(error)}. "
            "Check the state setting, and this job's access to that place."
        ) from error
