"""Syntax trees of expressions and queries."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from drift.sandbox.values.types import Type

Dotted = tuple[str, ...]
COMPARISONS = ("=", "<>", "<", "<=", ">", ">=")
CONDITIONS = (*COMPARISONS, "AND", "OR", "NOT", "IS NULL", "IN", "LIKE", "EXISTS")


@dataclass(frozen=True)
class TypeName:
    name: Dotted
    sizes: tuple[int, ...] = ()


@dataclass(frozen=True)
class Literal:
    type: Type
    value: Any


@dataclass(frozen=True)
class Name:
    parts: Dotted


@dataclass(frozen=True)
class Variable:
    name: str


@dataclass(frozen=True)
class Operation:
    """An operator. CASE has conditions and results in turn, and its ELSE last."""

    operator: str
    args: tuple[Node, ...]


@dataclass(frozen=True)
class Order:
    value: Node
    descending: bool


@dataclass(frozen=True)
class Window:
    partition: tuple[Node, ...]
    order: tuple[Order, ...]


@dataclass(frozen=True)
class Call:
    name: str
    args: tuple[Node, ...]
    distinct: bool = False
    over: Window | None = None


@dataclass(frozen=True)
class Cast:
    value: Node
    to: TypeName
    style: int | None
    lenient: bool


@dataclass(frozen=True)
class Collate:
    value: Node
    collation: str


@dataclass(frozen=True)
class Star:
    qualifier: Dotted


@dataclass(frozen=True)
class Item:
    value: Node | Star
    alias: str | None = None


@dataclass(frozen=True)
class Named:
    name: Dotted
    alias: str | None = None
    dirty: bool = False
    percent: Node | None = None  # of TABLESAMPLE


@dataclass(frozen=True)
class Values:
    rows: tuple[tuple[Node, ...], ...]


@dataclass(frozen=True)
class Changes:
    table: Dotted
    since: Node


@dataclass(frozen=True)
class Derived:
    body: Query | Values | Changes | Call
    alias: str
    columns: Dotted


@dataclass(frozen=True)
class Join:
    kind: str
    left: Source
    right: Source
    on: Node | None


@dataclass(frozen=True)
class Select:
    items: tuple[Item, ...]
    source: Source | None = None
    where: Node | None = None
    group: tuple[Node, ...] = ()
    having: Node | None = None
    distinct: bool = False
    top: Node | None = None
    into: Dotted = ()


@dataclass(frozen=True)
class Query:
    branches: tuple[Select | Query, ...]
    operators: tuple[str, ...] = ()
    order: tuple[Order, ...] = ()
    offset: Node | None = None
    fetch: Node | None = None
    common: tuple[Derived, ...] = ()


Node = Literal | Name | Variable | Operation | Call | Cast | Collate | Query
Source = Named | Derived | Join


def walk(node: Node | Star | None) -> Iterator[Node]:
    """An expression and its parts, without entering subqueries."""
    if node is None or isinstance(node, Star):
        return
    yield node
    if isinstance(node, Operation | Call):
        for arg in node.args:
            yield from walk(arg)
    elif isinstance(node, Cast | Collate):
        yield from walk(node.value)


def conjuncts(node: Node | None) -> list[Node]:
    if isinstance(node, Operation) and node.operator == "AND":
        return [part for arg in node.args for part in conjuncts(arg)]
    return [] if node is None else [node]
