"""A sandbox that answers a repeated query from memory, so that it is not what gets measured."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

from drift.sandbox import Sandbox
from drift.sandbox.tds import replies
from drift.sandbox.tds.connection import Connection

# By database, then by query.
_answers: dict[str, dict[str, list[bytes]]] = defaultdict(dict)


def forget(database: str) -> None:
    _answers.pop(database, None)


class _Remembering(Connection):
    def _run(
        self, sql: str, start: Callable[[], Iterator[Any]], done: int = replies.DONE_IN_PROCEDURE
    ) -> None:
        answers, channel = _answers[self._session.database_name], self._channel
        if not sql.lstrip().upper().startswith("SELECT"):
            super()._run(sql, start, done)
            return
        question = f"{done} {sql}"
        if question not in answers:
            pieces: list[bytes] = []
            channel.write = pieces.append  # type: ignore[method-assign,assignment]
            try:
                super()._run(sql, start, done)
            finally:
                del channel.write
            answers[question] = pieces
        for piece in answers[question]:
            channel.write(piece)


class RememberingSandbox(Sandbox):
    connection_type = _Remembering
