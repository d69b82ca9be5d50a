"""Between the lake's types, in which all checks are made, and PostgreSQL's.

Some text columns have a form: a type such as uuid or jsonb, in which PostgreSQL stores the text
and from which it is read back unchanged.
"""

import re
from dataclasses import dataclass

from psycopg.sql import SQL, Composable, Identifier, Literal

from drift.schema.columns import OWN_PREFIX
from drift.schema.types import INTEGER_DIGITS, decimal_parts, holds, is_exact_number
from drift.target.locate import digest

TEXT, UUID, JSON, TIME = "text", "uuid", "jsonb", "time without time zone"
# jsonb reformats its text and drops repeated keys, so a column beside it keeps a copy of the text.
TEXT_COPY_PREFIX = f"{OWN_PREFIX}text_"
_POSTGRES_TYPES = {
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
_LAKE_TYPES = {postgres: lake for lake, postgres in _POSTGRES_TYPES.items()}


def postgres_type(type_: str) -> str | None:
    return (
        type_.replace("decimal", "numeric") if decimal_parts(type_) else _POSTGRES_TYPES.get(type_)
    )


def lake_type(declared: str, recorded: str = "") -> str:
    """An unknown type is read as text, and a numeric too wide for Spark as the `recorded` type."""
    if not declared.startswith("numeric") or declared.endswith("]"):
        return _LAKE_TYPES.get(re.sub(r"\(\d\)", "", declared), "string")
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


def cast(value: Composable, type_: str) -> Composable:
    """`type_` is SQL already: one of our constants, or what the server's format_type wrote."""
    return SQL("({})::{}").format(value, SQL(type_))


def shortest_time(text: Composable) -> Composable:
    """Without the zeros at the end of its fraction."""
    return SQL(r"regexp_replace({}, '([.][0-9]*[1-9])0+$|[.]0+$', E'\\1')").format(text)


def text_copy_of(column: str) -> str:
    return TEXT_COPY_PREFIX + digest(column)


@dataclass(frozen=True)
class StoredColumn:
    name: str
    declared: str  # as PostgreSQL writes the type
    type: str  # the lake's
    is_required: bool = False
    has_default: bool = False
    is_generated: bool = False
    form: str = TEXT  # a time has its digits here, as in time(7)
    has_text_copy: bool = False

    @property
    def has_time_digits(self) -> bool:
        return self.declared == TIME and self.form.startswith("time(")

    def read(self, alias: str) -> Composable:
        """Its value in the lake's type, from the table that has this alias."""
        value = Identifier(alias, self.name)
        if not self.has_text_copy:
            return self.to_lake_type(value)
        # The copy is out of date if someone else has changed the jsonb.
        return SQL("CASE WHEN {copy}::jsonb = {value} THEN {copy} ELSE {value}::text END").format(
            copy=Identifier(alias, text_copy_of(self.name)), value=value
        )

    def to_lake_type(self, value: Composable) -> Composable:
        plain = postgres_type(self.type)
        if self.declared == plain:
            return value
        if self.declared == UUID:
            return SQL("upper({}::text)").format(value)
        if self.has_time_digits:
            # A value that was stored before the source lost digits must show that it has them.
            digits = int(self.form[5:-1])
            text = SQL("(to_char({}::interval, 'HH24:MI:SS.US') || '0')").format(value)
            return SQL("left({}, greatest({}, length({})))").format(
                text, Literal(9 + digits if digits else 8), shortest_time(text)
            )
        if self.type == "string":  # A cast would take the padding off a char.
            return SQL("CASE WHEN {0} IS NOT NULL THEN concat({0}) END").format(value)
        if plain and is_exact_number(self.type):  # NaN makes the read fail rather than round.
            exact = SQL("CASE WHEN {0} = {1} THEN {0} ELSE 'NaN' END")
            return cast(exact.format(value, cast(value, plain)), plain)
        return value

    def assignments(self, value: Composable) -> dict[str, Composable]:
        """What to write to which of the table's columns, so as to store the value."""
        copy = {text_copy_of(self.name): value} if self.has_text_copy else {}
        return {self.name: cast(value, self.declared), **copy}
