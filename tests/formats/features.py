"""The source and the settings of the stored lakes in `features/`: a table for each feature.

The archives hold positions in this source. Add to the end of `change`, and alter nothing else.
"""

from contextlib import contextmanager

from tests.formats.source import repeatable_server
from tests.support.story import Lake, Table

# A staged load goes on only from the same host and port, so each lake has a port of its own.
PORTS = {"delta": 14331, "iceberg": 14332, "postgres": 14333, "snake_case": 14334}
DATABASE, TENANTS, SCHEMA = "Shop", ("TenantA", "TenantB"), "stored"
APPROVE = {
    "on_schema_drift_action": "migrate_target",
    "on_schema_drift_action_handling": "require_approval",
}
SETTINGS = {
    "Quarantined": {"schema_contract": {"data_type": "discard_row"}},
    "Nested": {"json_columns": ["Note"]},
    "Filtered": {"where": "Amount < 25"},
    "Guarded": {"exclude_columns": ["Note"], "hash_columns": ["Region"], "hash_key": "k" * 32},
    "Partitioned": {"partition_by": ["Region"]},
    "Versioned": {"write": "history"},
    "Held": {"hold_above_rows": 1},
    "Released": {"hold_above_rows": 1},
    "Paused": {},
    "Alerted": APPROVE,
    "Approved": APPROVE,
    "Viewed": {"primary_key": ["Id"], "read": "watermark", "watermark_column": "Stamp"},
    "Staged": {"stage_above_rows": 3},
}
_COLUMNS = "Id int PRIMARY KEY, Amount int, Region varchar(9), Note varchar(50)"
_ROWS = """(1, 10, 'north', '{"xs": [1, 2]}'), (2, 20, 'south', '{"xs": [3]}'),
    (3, 30, 'south', NULL)"""
_TENANT_COLUMNS = "OrderId int PRIMARY KEY, NetAmount int"


@contextmanager
def loaded_source(lake):
    with repeatable_server([DATABASE, *TENANTS], PORTS[lake]) as server:
        each = tables(Lake(None, server, "iceberg", ""))
        for name in (name for name in SETTINGS if name not in ("Viewed", "Staged")):
            each[name].create(_COLUMNS, _ROWS)
        server.run(
            DATABASE,
            "CREATE TABLE Below (Id int PRIMARY KEY, Amount int, Stamp rowversion)",
            "INSERT INTO Below (Id, Amount) VALUES (1, 10), (2, 20)",
            "CREATE VIEW Viewed AS SELECT Id, Amount, Stamp FROM Below",
        )
        each["Staged"].create(
            "Id int PRIMARY KEY, Amount int", "(1, 10), (2, 20), (3, 30), (4, 40)"
        )
        for tenant in TENANTS:
            table = Table(each["Staged"].lake, tenant, "OrderLines")
            table.create(_TENANT_COLUMNS, "(1, 10), (2, 20)")
        yield server


def change(each):
    """What happens between the first sync and the second."""
    for name in ("Quarantined", "Alerted", "Approved"):
        each[name].sql("ALTER TABLE {t} ALTER COLUMN Amount varchar(11)")
        each[name].sql("UPDATE {t} SET Amount = 'many' WHERE Id = 2")
    each["Versioned"].sql("UPDATE {t} SET Amount = 21 WHERE Id = 2")
    for name in ("Held", "Released"):
        each[name].settings["where"] = "Id < 3"


def place_of(lake, server, folder, spark=None):
    fmt = "iceberg" if lake == "snake_case" else lake
    output = {"snake_case": {"naming": "snake_case"}, "postgres": {"schema": SCHEMA}}
    return Lake(spark, server, fmt, f"{folder}/{lake}", output.get(lake, {}))


def tables(place):
    each = {name: Table(place, DATABASE, name, settings) for name, settings in SETTINGS.items()}
    if place.format == "postgres":
        del each["Partitioned"].settings["partition_by"]
    return each


def settings_of(each, webhook):
    place = each["Paused"].lake
    names = ["Nested"] if place.output.get("naming") else each
    settings = place.settings(each[name] for name in names)
    settings["source"] |= {"max_connections": 1, "retries": 0}
    combined = {"name": "Tenant*", "combine_as": "Tenants", "tables": ["dbo.OrderLines"]}
    settings["data_retrieval"]["databases"].append(combined)
    return settings | {"notifications": [{"webhook": webhook}]}
