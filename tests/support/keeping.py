"""For stories of keys that change, of logs, and of states that are lost."""

import drift
from drift.state.access import open_ledger
from drift.state.table_store import TableStore

KEYED = "id int NOT NULL, code varchar(9) NOT NULL, CONSTRAINT {name}_pk PRIMARY KEY (id)"
DROP_KEY = ("ALTER TABLE {t} DISABLE CHANGE_TRACKING", "ALTER TABLE {t} DROP CONSTRAINT {name}_pk")


def key(columns):
    return (
        f"ALTER TABLE {{t}} ADD CONSTRAINT {{name}}_pk PRIMARY KEY ({columns})",
        "ALTER TABLE {t} ENABLE CHANGE_TRACKING",
    )


def log(t, *columns):
    return [row[1:] for row in t.rows("_drift_position", "_drift_op", *columns)]


def ledger_of(t):
    state = drift.load_settings(t.all_settings()).state
    return open_ledger(state, spark=None, run_id="test", writes=True)


def forget(t):
    """As if the control table were lost."""
    with ledger_of(t) as ledger:
        TableStore(ledger, t.full_name, ledger.state(t.full_name)).forget()
