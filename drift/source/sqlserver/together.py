"""Many small queries in one Spark job, so that a run's jobs do not grow with its databases."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

from pyspark.sql import DataFrame, Row

from drift.errors import TableError
from drift.source.sqlserver.connection import Answer, Connection
from drift.source.sqlserver.locks import SHARED_PATIENCE

Question = tuple[Connection, str]


@contextmanager
def asked_together(questions: Sequence[Question]) -> Iterator[None]:
    """In the block, the first call of `rows` with each of these queries finds its answer ready.

    They run in no particular order. If the job fails, each runs when it is called, with its own
    retries and its own error.
    """
    for (connection, sql), answer in _ask(questions).items() if len(questions) > 1 else ():
        connection.ready[sql] = answer
    try:
        yield
    finally:
        for connection, sql in questions:
            connection.ready.pop(sql, None)


def _ask(questions: Sequence[Question]) -> dict[Question, Answer]:
    gate = questions[0][0].server.gate
    # One first: a wrong password that is tried many times at once may lock the login out.
    opened = [_open(questions[0])]
    with ThreadPoolExecutor(gate.widest) as pool:
        opened += pool.map(_open, questions[1:])
    found = dict(zip(questions, opened, strict=True))
    answers: dict[Question, Answer] = {q: e for q, e in found.items() if isinstance(e, TableError)}
    frames = {q: frame for q, frame in found.items() if not isinstance(frame, TableError)}
    if width := min(len(frames), gate.widest):
        with suppress(Exception), gate.connections(width):
            answers |= dict(zip(frames, _collect(list(frames.values()), width), strict=True))
    return answers


def _open(question: Question) -> DataFrame | TableError:
    connection, sql = question
    try:
        return connection.described(sql, patience=SHARED_PATIENCE)
    except TableError as error:
        return error


def _collect(frames: Sequence[DataFrame], width: int) -> list[list[Row]]:
    """Each row is a struct in the column of its schema, so that no value changes its type."""
    alike = defaultdict(list)
    for number, frame in enumerate(frames):
        alike[frame.schema.simpleString()].append(frame.selectExpr(f"'{number}'", "struct(*)"))
    kinds = [_union(each).toDF("number", f"row{i}") for i, each in enumerate(alike.values())]
    rows = kinds[0]
    for other in kinds[1:]:
        rows = rows.unionByName(other, allowMissingColumns=True)
    answers: list[list[Row]] = [[] for _ in frames]
    for number, *values in rows.coalesce(width).collect():
        answers[int(number)] += (value for value in values if value is not None)
    return answers


def _union(frames: Sequence[DataFrame]) -> DataFrame:
    half = len(frames) // 2
    return _union(frames[:half]).union(_union(frames[half:])) if half else frames[0]
