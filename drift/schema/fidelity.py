"""Whether a target's stored values are still the source's after a column's type has changed."""

from drift.schema.declared import is_reproducible, keeps_values
from drift.schema.matches import Match
from drift.schema.types import INTEGER_DIGITS, family


def has_changed(match: Match) -> bool:
    before, now = match.previous, match.column
    return before is None or (before.type, before.declared) != (now.type, now.declared)


def kept_its_values(match: Match) -> bool:
    """Whether the stored values are still the source's, with the target's type left alone."""
    before, now = match.previous, match.column
    if not (before and before.declared and now.declared and match.home and has_changed(match)):
        return True
    if before.declared == now.declared or now.hashed:
        return False  # another override, or perhaps another text to hash
    if match.home.type == "string":
        # Text also keeps a spelling: 1.50 against 1.5000, or a time's fraction.
        whole = {before.type, now.type} <= {*INTEGER_DIGITS, "boolean"}
        if not (whole or now.declared.is_text or before.type == now.type == "binary"):
            return False
    return keeps_values(old=before.declared, new=now.declared)


def converts_like_source(match: Match) -> bool:
    """Whether converting the stored values gives what the source now holds."""
    before, now = match.previous, match.column
    if not (before and before.declared and now.declared and match.home):
        return now.declared is None
    stored = match.home.type
    same_values = family(stored) == family(before.type) == family(now.type)
    same_spelling = stored == before.type or {stored, before.type} <= set(INTEGER_DIGITS)
    if before.declared == now.declared:
        return same_values
    is_text = now.declared.is_text
    return (
        (same_values or same_spelling)
        and is_text == (now.type == "string")
        and is_reproducible(old=before.declared, new=now.declared)
    )
