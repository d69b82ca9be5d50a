"""Schema events as sentences: what changed in SQL Server, and what was done about it."""

import re

from drift.schema.events import SchemaEvent

_TYPES = re.compile(r"(\S+(?: as text)?) became (\S+(?: as text)?)")
_DECLARED = re.compile(r"declared as (.+)")
_MISFITS = re.compile(r"([\d,]+) value\(s\) would change as (.+)")
# Parts of a note that the sentences say in their own way.
_SAID = re.compile(r"the table stopped|changed in place|the target was rewritten|was .*")
_STOPS = {
    "fail_once": "The table stops for one run, so that the change is noticed.",
    "require_approval": "The table waits for an approval.",
    "hold": "The table waits for an approval.",
    "freeze": "The contract allows no such change, so the table stops.",
}
_ACTIONS = {
    "coerce_to_target": "Its values {are} cast to the target's {target}.",
    "add_variant_column": "Values that do not fit the target's {target} go to a column beside it.",
    "discard_row": "Rows that the contract refuses go to the quarantine table.",
    "discard_value": "Values that the contract refuses go to the quarantine table.",
}
_WHAT = {
    "created": "The target {was} created.",
    "dropped": "The column {column} {was} dropped from the target.",
    "replaced": "The column {column} was dropped and added again in the source.",
    "folded": "The column {column} {was} made one {source} column again.",
    "cleared": "The column {column} no longer stops the table.",
    "backfilled": "The column {column} {was} read again for the rows that the target has.",
    "protocol": "The target {was} upgraded, so its readers need a further Delta feature:",
    "reloaded": "All rows {were} read again, as",
    "reader": "The way of finding changes is another:",
    "key": "The table's key has changed:",
    "adopted": "The existing target {was} taken over, as",
    "approved": "{What} was approved",
    "rolled_back": "The migration of {column} was undone, from {source} back to {target}.",
    "erased": "One key was erased from the lake:",
    "paused": "The table was paused",
    "resumed": "The table was resumed",
}


def sentence(event: SchemaEvent, *, is_plan: bool = False) -> str:
    """With `is_plan`, nothing has been done yet."""
    notes = (event.note or "").split("; ")
    text = " ".join(filter(None, (_what(event, notes), _done(event, notes)))).format(
        column=event.column,
        source=event.source_type,
        target=event.target_type,
        was="would be" if is_plan else "was",
        were="would be" if is_plan else "were",
        are="would be" if is_plan else "are",
        What=f"The change of {event.column}" if event.column else "What stopped the table",
    )
    patterns = [_TYPES, _DECLARED, _SAID] if event.column else [_SAID]
    patterns += [_MISFITS] * (event.action == "migrate_target")
    unsaid = (n for n in notes if n and not any(p.fullmatch(n) for p in patterns))
    rest = [_plain(n, of_column=event.action == "hold" and bool(event.column)) for n in unsaid]
    if event.kind == "created" and event.action == "create_table":
        return f"{text[:-1]} with {rest[0]}." if rest else text
    if rest and not text.endswith("."):
        text = f"{text} {rest.pop(0).rstrip('.')}."
    return " ".join([text, *(f"{each[0].upper()}{each[1:].rstrip('.')}." for each in rest)])


def _plain(note: str, *, of_column: bool) -> str:
    if found := _MISFITS.fullmatch(note):
        values = "1 value" if found[1] == "1" else f"{found[1]} values"
        return f"the new rows have {values} that {found[2]} cannot hold"
    return re.sub("^it ", "the column ", note) if of_column else note


def _literal(text: str) -> str:
    return text.replace("{", "{{").replace("}", "}}")


def _what(event: SchemaEvent, notes: list[str]) -> str:
    def found(pattern: re.Pattern[str]) -> re.Match[str] | None:
        return next(filter(None, map(pattern.fullmatch, notes)), None)

    old = _literal(next((n[4:] for n in notes if n.startswith("was ")), "another name"))
    match event.kind:
        case "safe" | "narrower" | "widened" | "incompatible" if types := found(_TYPES):
            return f"The column {{column}} changed from {_literal(f'{types[1]} to {types[2]}')}."
        case "safe" | "narrower" | "widened" | "incompatible":
            return "The column {column} arrives as {source}, where the target had {target}."
        case "added" if declared := found(_DECLARED):
            return f"The column {{column}} ({_literal(declared[1])}) is new."
        case "added":
            return "The column {column} is new."
        case "renamed":
            return (
                f"The column {old} is now {{column}}." if event.column else f"The table was {old}."
            )
        case "retired" if event.column:
            return "The column {column} is no longer read from the source."
        case "retired":
            return "The table is gone from the source. Its target stays."
        case "created" if event.action == "join":
            return "The table joins its combined target."
        case "created" if event.action != "create_table":
            return "The table {column} is new."
        case "reloaded" if event.action == "skip":
            return "On approval,"
    return _WHAT.get(event.kind, event.kind)


def _done(event: SchemaEvent, notes: list[str]) -> str:
    kind, action = event.kind, event.action or ""
    if "the table stopped" in " ".join(notes) or action == "hold":
        return _STOPS.get(action, "The table stops.")
    if action == "migrate_target" and kind != "folded":
        how = "in place" if "changed in place" in notes else "by a rewrite of the target"
        return f"It {{was}} migrated from {{target}} {how}, and no value is lost."
    if kind == "added" and action in ("add_column", "add_variant_column"):
        return "It {was} added to the target" + (" as {target}." if event.target_type else ".")
    if kind == "renamed" and event.column:
        return {
            "follow": "It {was} renamed in the target too.",
            "add_column": "The target gets a column of the new name.",
            "none": "The target keeps its spelling.",
        }.get(action, "")
    if kind == "safe":
        return "The target's {target} holds every such value, and stays."
    if kind == "narrower":
        return "The target's {target} holds all its values so far."
    return _ACTIONS.get(action, "") if kind in ("incompatible", "added", "created") else ""
