"""The run's one cap on connections."""

import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager


class Gate:
    """First come, first served, so that small queries cannot starve a read in ranges."""

    def __init__(self, capacity: int) -> None:
        self._free = capacity
        self._queue: deque[object] = deque()
        self._changed = threading.Condition()
        # One long load leaves room for the small tables.
        self.widest = max(1, capacity * 3 // 4)

    @contextmanager
    def connections(self, count: int) -> Iterator[None]:
        ticket = object()
        with self._changed:
            self._queue.append(ticket)
            self._changed.wait_for(lambda: self._queue[0] is ticket and self._free >= count)
            self._queue.popleft()
            self._free -= count
            self._changed.notify_all()
        try:
            yield
        finally:
            with self._changed:
                self._free += count
                self._changed.notify_all()
