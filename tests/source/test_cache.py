import json
from types import SimpleNamespace

from drift.source.sqlserver.cache import are_all_small
from drift.state.ledger import Ledger
from drift.state.stores import NoStore


def test_a_database_that_is_unknown_or_has_one_large_table_is_not_small():
    ledger = Ledger(NoStore(), run_id="")
    for name, sizes in {"Small": [1, 65536], "Mixed": [1, 131072]}.items():
        listing = {"entries": [{"size": size} for size in sizes]}
        ledger.save_document("source_tables", name, json.dumps(listing))

    def are_small(*names):
        return are_all_small(ledger, [SimpleNamespace(name=name) for name in names])

    assert are_small("Small")
    assert not are_small("Small", "Mixed")
    assert not are_small("Small", "New")
