"""Tries an installed lakedrift as far as that takes no JVM: python probe.py FOLDER"""

import json
import pkgutil
import sys
from datetime import UTC, datetime
from importlib import import_module
from pathlib import Path

import pandas
import pyarrow

import drift
from drift.state.ledger import Ledger
from drift.state.model import TableState
from drift.state.stores import LocalStore

if __name__ == "__main__":
    names = (each.name for each in pkgutil.walk_packages(drift.__path__, "drift."))
    # The sandbox and PostgreSQL have extras of their own.
    others = ("drift.__main__", "drift.sandbox", "drift.target.postgres")
    modules = [name for name in names if not name.startswith(others)]
    for name in modules:
        import_module(name)

    folder = Path(sys.argv[1])
    control = folder / "_drift"
    for run_id in ("first", "second"):
        ledger = Ledger(LocalStore(control), run_id=run_id)
        # The control table is a Delta table, and so stands in for a target too.
        ledger.save("Db.dbo.T", TableState(str(control), ("Db", "dbo", "T"), reader=run_id), ())
        ledger.flush()
    ledger.compact(keep_runs_since=datetime.now(UTC), keep_hours=168)
    settings = {
        "source": {"host": "none"},
        "output": {"path": str(folder)},
        "data_retrieval": {"databases": [{"name": "none", "tables": ["*.*"]}]},
    }
    inspected = drift.inspect(settings, "T")

    found = {
        "home": drift.__file__,
        "modules": modules,
        "state": Ledger(LocalStore(control), run_id="").state("Db.dbo.T").reader,
        "inspected": sorted([row["record"], row["run_id"]] for row in inspected.rows),
        # As Spark's toPandas and pandas UDFs do.
        "pandas": pyarrow.table(pandas.DataFrame({"n": [1, 2]})).to_pandas()["n"].tolist(),
    }
    print(json.dumps(found))
