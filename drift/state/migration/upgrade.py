"""The migration of a control table's documents and history, in memory. The ledger stores it."""

import json
from collections.abc import Callable

from pydantic import TypeAdapter

from drift.state import records
from drift.state.documents import Json, to_documents
from drift.state.migration import texts
from drift.state.migration.states import renamed, upgrade_permit, upgrade_state
from drift.state.model import TableState
from drift.state.overview import FORMAT_VERSION, Key, Overview, Row

_STATE = TypeAdapter(TableState)
Query = Callable[[Callable[[str], str]], list[Row]]


def upgrade_documents(found: Overview, query: Query) -> dict[Key, str]:
    """All current documents, as this format version has them."""
    documents = dict(found.documents)

    def outdated(record: str) -> dict[str, Json]:
        keys = (key for key in found.outdated if key[0] == record)
        return {key[1]: json.loads(documents[key]) for key in keys}

    def state_of(name: str) -> Json:
        state: Json = json.loads(documents.get(("state", name)) or "{}")
        return state

    definitions = outdated("source_schema")
    for name, definition in definitions.items():
        if _is_incomplete(definition):
            del documents["source_schema", name]
    states = {name: upgrade_state(old, definitions) for name, old in outdated("state").items()}
    for name, state in states.items():
        parts = to_documents(_STATE.validate_python(state))
        documents |= {(record, name): detail for record, detail in parts.items()}
    for name, approval in outdated("approval").items():
        target = state_of(name).get("target")
        approval["permit"] = upgrade_permit(approval["permit"], approval.get("held"), target)
        documents["approval", name] = json.dumps(texts.approval(approval))
    for name, pause in outdated("pause").items():
        documents["pause", name] = json.dumps(texts.pause(pause))

    memories = outdated("alerts")
    # A standing alert's cause was stored as a hash. The run that it was about tells what it was.
    is_standing = any(memory.get("causes") for memory in memories.values())
    last = {row["source_table"] or "": row for row in query(_last_runs)} if is_standing else {}
    for name, memory in memories.items():
        memory = renamed(memory, {"owed": "unsent"})
        memory = texts.alerts(memory, last.get(name), state_of(name))
        documents["alerts", name] = json.dumps(memory)
    return documents


def upgrade_row(row: Row) -> Row:
    """A row of history. Those stay in the control table as they were written."""
    return texts.history(row) if row.get("format_version", FORMAT_VERSION) < FORMAT_VERSION else row


def _is_incomplete(definition: Json) -> bool:
    """Early caches lack the indexes, and which columns are volatile. Those are read again."""
    volatile = (column.get("is_volatile") for column in definition["columns"])
    return None in (definition.get("clustered"), definition.get("seekable"), *volatile)


def _last_runs(ledger: str) -> str:
    where = f"record IN ('run', 'table_run') AND format_version < {FORMAT_VERSION}"
    return records.newest(ledger, where)
