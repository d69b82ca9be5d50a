"""Spark SQL text. Every name and every user's text goes through here."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING
from uuid import uuid4

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


def quote(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


def qualified(dotted: str) -> str:
    """A catalog name such as `main.ops.control`, with each part quoted."""
    return ".".join(quote(part.strip("`")) for part in dotted.split("."))


def literal(text: str) -> str:
    # Spark may put a variable's value in the place of `${name}`, even between quotes.
    return "'" + text.replace("\\", "\\\\").replace("'", "\\'").replace("${", "$\\{") + "'"


@contextmanager
def as_view(rows: "DataFrame") -> Iterator[str]:
    """Lend the rows a name for one statement; parameters do not pass Delta's parser."""
    name = f"_drift_{uuid4().hex}"
    rows.createOrReplaceTempView(name)
    try:
        yield name
    finally:
        rows.sparkSession.catalog.dropTempView(name)


def is_reserved(name: str) -> bool:
    """Whether both Spark's strict mode and PostgreSQL want it in quotes."""
    words = (
        "all and any as both case cast check collate column constraint create current_date "
        "current_time current_timestamp current_user distinct else end except false fetch for "
        "foreign from grant group having in intersect into join leading not null offset on only or "
        "order primary references select table then to trailing union unique user using when "
        "where with"
    )
    return name.lower() in words.split()
