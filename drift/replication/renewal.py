"""A second try for commands that look at a source once, as its cached definition may be old."""

from collections.abc import Callable
from typing import TypeVar

from drift.errors import SchemaMoved
from drift.source.protocol import Source

_T = TypeVar("_T")
_S = TypeVar("_S", bound=Source)


def with_renewal(source: _S, use: Callable[[_S], _T]) -> _T:
    """If the table is not as its definition says, read that again and retry."""
    try:
        return use(source)
    except SchemaMoved:
        return use(source.afresh(definition=True))
