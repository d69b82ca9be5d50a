"""Runs that are put on record with no Spark, and an HTTP server to send their alerts to."""

import json
import threading
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from drift.alerts.announce import announce
from drift.codes import Code
from drift.config import load_settings
from drift.reporting.last_runs import give_advice
from drift.reporting.results import RunResult
from drift.reporting.table_result import TableResult
from drift.run.record import note_run, note_table
from drift.schema.events import Detail, Drift, SchemaEvent
from drift.schema.positions import Revision
from drift.state.ledger import Ledger
from drift.state.model import TableState
from drift.state.stores import LocalStore

DRIFT = Drift("Valid", "string", "boolean")
STOPPED = SchemaEvent(
    "incompatible", "Valid", "string", "boolean", "fail", detail=Detail(has_stopped=True)
)
ADDED = SchemaEvent("added", "Fax", "string", "string", "add_column")
SAFE = SchemaEvent("safe", "Id", "int", "bigint", "align")


def ok(table, *events, **result):
    return TableResult(f"Sales.{table}", status="ok", schema_update=list(events), **result)


def failed(table, error="The disk is full.", *events, code=Code.OTHER):
    return TableResult(
        f"Sales.{table}", status="failed", error=error, error_code=code, schema_update=list(events)
    )


def held(table):
    error = f"Sales.{table} is held: [{DRIFT}]"
    return TableResult(
        f"Sales.{table}",
        status="held",
        error=error,
        error_code=Code.DRIFT_NEEDS_APPROVAL,
        schema_update=[STOPPED],
    )


class _Backdated(LocalStore):
    def __init__(self, path, ago):
        super().__init__(path)
        self._ago = ago

    def append(self, rows):
        super().append([row | {"recorded_at": row["recorded_at"] - self._ago} for row in rows])


class Job:
    """Keeps the control table as sync does. Its tables' changes last for 100 hours."""

    def __init__(self, folder):
        self.path, self.runs = folder / "lake" / "_drift", 0
        self.settings = {
            "source": {"host": "127.0.0.1", "user": "reader", "password": "hunter2"},
            "output": {"path": str(folder / "lake")},
            "data_retrieval": {
                "databases": [
                    {
                        "name": "Sales",
                        "tables": ["dbo.*", {"name": "pay.*", "owner": "Money", "layer": "gold"}],
                    }
                ]
            },
        }

    def run(self, *tables, hours_ago=0, killed=False, dry_run=False, on_event=None, seconds=1.0):
        self.runs += 1
        result = RunResult(f"run-{self.runs}", list(tables), dry_run=dry_run, seconds=seconds)
        store = _Backdated(self.path, timedelta(hours=hours_ago))
        ledger = Ledger(store, run_id=result.run_id, read_only=dry_run)
        for table in tables:
            if "*" not in table.table:
                self._save(ledger, table)
            note_table(ledger, table)
        if not killed:
            give_advice(ledger, result)
            note_run(ledger, result)
            announce(ledger, result, settings=load_settings(self.settings), on_event=on_event)
        ledger.flush()
        return result

    def age_last_success(self, table, *, hours):
        """As if that much time had passed since the table's last success."""
        ledger = Ledger(_Backdated(self.path, timedelta(hours=hours)), run_id="aged")
        note_table(ledger, ok(table))
        ledger.flush()

    def compact(self):
        Ledger(LocalStore(self.path), run_id="").compact(
            keep_runs_since=datetime.now(UTC), keep_hours=168
        )

    def file(self):
        file = self.path.parents[1] / "settings.yaml"
        file.write_text(json.dumps(self.settings))
        return str(file)

    def _save(self, ledger, table):
        origin = tuple(table.table.split(".", 2))
        state, events = ledger.state(table.table) or TableState("t", origin), table.schema_update
        if table.ok:
            state = replace(
                state,
                revision=Revision("id", "1"),
                reader="change_tracking",
                position={"version": self.runs},
                retention_seconds=100 * 3600,
                pending=(),
            )
        elif STOPPED in events:
            state, events = replace(state, pending=(DRIFT,)), () if state.pending else events
        ledger.save(table.table, state, events)


class Endpoint:
    """`answer` is an HTTP status, or None for a server that never answers."""

    def __init__(self):
        self.answer, self.received, self._closing = 200, [], threading.Event()
        endpoint = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                document = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                if endpoint.answer is None:
                    endpoint._closing.wait(30)
                    return
                if endpoint.answer == 200:
                    endpoint.received.append((self.path, document))
                    endpoint.headers = self.headers
                self.send_response(endpoint.answer)
                self.send_header("Location", "/login")
                self.send_header("Content-Length", "0")
                self.end_headers()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.host = f"127.0.0.1:{self._server.server_port}"
        self.url = f"http://{self.host}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def take(self):
        """Each new message as its path, then the kind and table of each of its alerts."""
        received, self.received = self.received, []
        return sorted(
            (path, *(f"{each['kind']} {each['table']}" for each in document["events"]))
            for path, document in received
        )

    def close(self):
        self._closing.set()
        self._server.shutdown()
        self._server.server_close()
