"""T-SQL text. Every name and every value goes through here."""


def bracket(name: str) -> str:
    return "[" + name.replace("]", "]]") + "]"


def text(value: str, *, unicode: bool = True) -> str:
    return ("N'" if unicode else "'") + value.replace("'", "''") + "'"


def binary(value: bytes) -> str:
    return "0x" + value.hex().upper()


def all_of(*conditions: str | None) -> str:
    """A WHERE clause, or nothing."""
    given = [f"({condition})" for condition in conditions if condition]
    return f" WHERE {' AND '.join(given)}" if given else ""
