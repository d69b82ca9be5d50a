"""What the settings must know of PostgreSQL."""

from collections.abc import Iterator
from typing import Any

from drift.config.section import Problem, offer

LONGEST_NAME = 63  # bytes
# JDBC's names, with libpq's. Both drivers connect, and neither may be less safe than the other.
OPTIONS = {
    **{name: name for name in ("sslmode", "sslrootcert", "sslcert", "sslkey", "options")},
    "channelBinding": "channel_binding",
    "connectTimeout": "connect_timeout",
    "gssEncMode": "gssencmode",
}
# Types for type_overrides that are text to every check, and something else in the table.
FORMS = ("jsonb", "time")


def as_jdbc_names(options: Any) -> Any:
    if not isinstance(options, dict):
        return options
    known = {each.lower(): name for name, other in OPTIONS.items() for each in (name, other)}
    for key in options:
        if str(key).lower() not in known:
            shown = str(key).partition("=")[0]  # One that is written as name=value holds its value.
            raise ValueError(f"{shown} is not supported. {offer(shown, OPTIONS)}")
    return {known[key.lower()]: str(value) for key, value in options.items()}


def schema_problems(schema: str, place: tuple[str | int, ...]) -> Iterator[Problem]:
    if len(schema.encode()) > LONGEST_NAME or {".", "/"} & set(schema):
        message = f"a schema's name has at most {LONGEST_NAME} bytes, and no dot or slash."
        yield Problem(place, message)
