"""Between the lake's types, in which all checks are made, and PostgreSQL's.

Some text has a form: a type of PostgreSQL's that it is kept in, and read back from unchanged.
"""

import re
from dataclasses import dataclass

from drift.schema.columns import OWN_PREFIX
from drift.schema.types import INTEGER_DIGITS, decimal_parts, holds, is_exact_number
from drift.target.locate import digest
from drift.target.postgres.sql import quoted

TEXT, UUID, JSON, TIME = "text", "uuid", "jsonb", "time without time zone"
# jsonb respells its text and drops repeated keys, so the text is kept in a column beside it.
SPELLING = f"{OWN_PREFIX}text_"
_OURS = {
    "boolean": "boolean",
    "smallint": "smallint",
    "int": "integer",
    "bigint": "bigint",
    "float": "real",
    "double": "double precision",
    "string": TEXT,
    "binary": "bytea",
    "date": "date",
    "timestamp_ntz": "timestamp without time zone",
    "timestamp": "timestamp with time zone",
}
_THEIRS = {theirs: ours for ours, theirs in _OURS.items()}


def postgres_type(type_: str) -> str | None:
    return type_.replace("decimal", "numeric") if decimal_parts(type_) else _OURS.get(type_)


def lake_type(declared: str, recorded: str = "") -> str:
    """A number that Spark has no type for counts as what was written to it. The unknown is text."""
    if not declared.startswith("numeric") or declared.endswith("]"):
        return _THEIRS.get(re.sub(r"\(\d\)", "", declared), "string")
    parts = _numeric_parts(declared)
    if parts and parts[1] <= parts[0] <= 38:
        return f"decimal({parts[0]},{parts[1]})"
    if is_exact_number(recorded):
        return recorded
    return f"decimal(38,{min(18, parts[1]) if parts else 18})"


def has_room(declared: str, type_: str) -> bool:
    """Whether a numeric that someone has widened past Spark's limit holds the type as it is."""
    if not (declared.startswith("numeric") and is_exact_number(type_)):
        return False
    digits, scale = decimal_parts(type_) or (INTEGER_DIGITS[type_], 0)
    room = _numeric_parts(declared)
    return not room or (room[0] > 38 and room[1] >= scale and room[0] - room[1] >= digits - scale)


def _numeric_parts(declared: str) -> tuple[int, int] | None:
    return decimal_parts(declared.replace("numeric", "decimal"))


def converts_alike(stored: str, type_: str) -> bool:
    """Whether PostgreSQL's cast cannot fail, and gives what the lake's does."""
    if type_ == "string":
        return is_exact_number(stored) or stored in ("date", "boolean")
    return holds(type_, stored)


def form_type(form: str) -> str:
    return TIME if form.startswith("time") else form


def spelling_of(column: str) -> str:
    return SPELLING + digest(column)


@dataclass(frozen=True)
class StoredColumn:
    name: str
    declared: str  # as PostgreSQL writes the type
    type: str  # the lake's
    is_required: bool = False
    has_default: bool = False
    is_generated: bool = False
    form: str = TEXT  # a time has its digits here, as in time(7)
    has_spelling: bool = False

    def read(self, alias: str) -> str:
        """SQL for its value in the lake's type."""
        value = f"{alias}.{quoted(self.name)}"
        if not self.has_spelling:
            return self.read_value(value)
        spelt = f"{alias}.{quoted(spelling_of(self.name))}"
        return f"CASE WHEN {spelt}::jsonb = {value} THEN {spelt} ELSE {value}::text END"

    def read_value(self, value: str) -> str:
        plain = postgres_type(self.type)
        if self.declared == plain:
            return value
        if self.declared == UUID:
            return f"upper({value}::text)"
        if self.declared == TIME and self.form.startswith("time("):
            digits = int(self.form[5:-1])
            spelt = f"to_char({value}::interval, 'HH24:MI:SS.US') || '0'"
            return f"left({spelt}, {9 + digits if digits else 8})"
        if self.type == "string":  # A cast would take the padding off a char.
            return f"CASE WHEN {value} IS NOT NULL THEN concat({value}) END"
        if is_exact_number(self.type):  # The read fails rather than round.
            return f"(CASE WHEN {value} = {value}::{plain} THEN {value} ELSE 'NaN' END)::{plain}"
        return value

    def assignments(self, value: str) -> dict[str, str]:
        spelling = {spelling_of(self.name): value} if self.has_spelling else {}
        return {self.name: f"{value}::{self.declared}", **spelling}
