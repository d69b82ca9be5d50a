"""Whether an output that is a server of its own can be used. This takes no Spark."""

from collections.abc import Iterator
from contextlib import contextmanager

from drift.config import Output
from drift.errors import StartError
from drift.target.locate import a_target


@contextmanager
def needing_psycopg() -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise StartError(
            f"PostgreSQL needs psycopg: pip install 'lakedrift[postgres]'. ({error})"
        ) from error


def check_server(output: Output) -> str | None:
    """What was found, in words. None for an output that only Spark can reach.

    A StartError says that no table can be written, and a TableError that no new one can.
    """
    if output.format != "postgres":
        return None
    with needing_psycopg():
        from drift.target.postgres.server import check_schema
    return check_schema(output, a_target(output).partition(".")[0])
