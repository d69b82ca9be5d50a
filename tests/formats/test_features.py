"""Stored lakes with a table for each feature go on from where they were, with no reload."""

from contextlib import closing
from importlib import import_module
from pathlib import Path
from unittest.mock import patch

import pytest

import drift
from drift.state.overview import FORMAT_VERSION
from tests.formats import features
from tests.formats.archive import folder_in, restore_schema, unpack
from tests.support import lake as reader
from tests.support.operations import Endpoint
from tests.support.story import sorted_rows

HERE = Path(__file__).with_name("features")
VERSIONS = range(2, FORMAT_VERSION + 1)
# CI plays each lake of the last release. Other tests write and read those of this version.
IN_CI = {"iceberg": [], **dict.fromkeys(("delta", "postgres", "snake_case"), pytest.mark.ci)}
# HMAC-SHA256 under the hash_key, by openssl.
NORTH = "82e2712ae9049665f2fb65fe67f616078f07d2ffe9b61b894772bb45110dcf43"
SOUTH = "fd55829d0904ab2b542d2a304134787ebafefd475ef76ad364cc51712c34d1a3"


def archives(*lakes):
    return [
        pytest.param(version, lake, marks=IN_CI[lake] if version == 2 else pytest.mark.slow)
        for version in VERSIONS
        for lake in lakes
    ]


@pytest.fixture
def endpoint():
    with closing(Endpoint()) as endpoint:
        yield endpoint


@pytest.fixture
def each(request, tmp_path, version, lake):
    """The tables, with the source and the lake as they were when the archive was written."""
    unpack(HERE / f"v{version}-{lake}.tar.xz", folder := folder_in(tmp_path))
    if lake == "postgres":
        postgres = request.getfixturevalue("postgres")
        restore_schema(postgres, features.SCHEMA, folder / "postgres.sql")
    with features.loaded_source(lake) as server:
        tables = features.tables(features.place_of(lake, server, folder))
        features.change(tables)
        yield tables


def short(name):
    return name.removeprefix("Shop.dbo.").removesuffix(".dbo.OrderLines")


def change_tenants(server):
    server.run("TenantA", "UPDATE OrderLines SET NetAmount = 11 WHERE OrderId = 1")
    server.run("TenantB", "DELETE FROM OrderLines WHERE OrderId = 2")


TENANT_ROWS = [("TenantA", 1, 11), ("TenantA", 2, 20), ("TenantB", 1, 10)]


def test_every_lake_has_an_archive_of_each_format_version():
    wanted = {f"v{version}-{lake}.tar.xz" for version in VERSIONS for lake in features.PORTS}
    assert {file.name for file in HERE.iterdir()} == wanted


@pytest.mark.parametrize("lake", ["iceberg", "delta"])
@pytest.mark.parametrize("version", VERSIONS)
def test_status_and_history_are_read_without_a_write(each, endpoint, tmp_path):
    settings = features.settings_of(each, endpoint.url)
    files = set(tmp_path.rglob("*"))

    # A stored lake grows old, and its tables would then be overdue.
    last_run = drift.status(settings).last_run
    with patch.object(import_module("drift.api.status"), "datetime") as clock:
        clock.now.return_value = last_run
        status = {short(table.table): table for table in drift.status(settings).tables}
    history = drift.history(settings).to_dict()["events"]

    waiting = {name: (t.status, t.is_approved) for name, t in status.items() if not t.ok}
    assert waiting == {
        "Held": ("held", False),
        "Released": ("held", True),
        "Alerted": ("held", False),
        "Approved": ("held", True),
        "Paused": ("paused", False),
        "Staged": ("failed", False),
    }
    assert len(status) == 15
    assert "by bob: month end" in status["Paused"].error
    assert "drift approve" in status["Held"].advice
    decisions = {
        (short(event["table"]), event["kind"], event["note"])
        for event in history
        if event["kind"] in ("approved", "paused")
    }
    assert decisions == {
        ("Released", "approved", "by ann: ticket 7"),
        ("Approved", "approved", "by ann: ticket 7"),
        ("Paused", "paused", "by bob: month end"),
    }
    assert set(tmp_path.rglob("*")) == files


@pytest.mark.parametrize(("version", "lake"), archives("iceberg", "delta", "postgres"))
def test_every_table_goes_on_without_a_reload(spark, each, endpoint):
    settings, server = features.settings_of(each, endpoint.url), each["Held"].server
    for name in ("Filtered", "Guarded", "Partitioned", "Versioned", "Paused", "Staged"):
        each[name].sql("UPDATE {t} SET Amount = 11 WHERE Id = 1")
    each["Nested"].sql("""UPDATE {t} SET Note = '{"xs": [7]}' WHERE Id = 1""")
    each["Quarantined"].sql("UPDATE {t} SET Amount = '22' WHERE Id = 2")
    server.run(features.DATABASE, "UPDATE Below SET Amount = 11 WHERE Id = 1")
    change_tenants(server)
    each["Staged"].forget_queries()

    run = drift.sync(settings, spark=spark)

    results = {short(result.table): result for result in run.tables}
    assert {name: (result.status, result.rows_read) for name, result in results.items()} == {
        **dict.fromkeys(("Quarantined", "Nested", "Filtered", "Guarded", "Partitioned"), ("ok", 1)),
        **dict.fromkeys(("Versioned", "Viewed", "TenantA", "TenantB", "Approved"), ("ok", 1)),
        "Released": ("ok", 2),
        "Staged": ("ok", 5),  # the four rows in its staging table, and then the change
        "Held": ("held", 0),
        "Alerted": ("held", 1),
        "Paused": ("held", 0),
    }, run
    reloaded = [n for n, r in results.items() if any(s.startswith("reload") for s in r.steps)]
    assert reloaded == ["Released"]
    queries = each["Staged"].reads()
    assert sum("_drift_range" in query for query in queries) == 2  # of the five ranges
    of_view = [query for query in each["Staged"].queries() if "[Viewed]" in query]
    assert of_view and results["Viewed"].verified_at is None  # The upgrade is not taken for DDL.

    def amounts(name):
        return each[name].rows("Id", "Amount")

    assert amounts("Quarantined") == [(1, 10), (2, 22), (3, 30)]
    assert each["Quarantined"].rows("value", "status", part="quarantine") == [
        ("many", "superseded")
    ]
    assert each["Nested"].rows(part="Note__xs") == [(1, 0, 7), (2, 0, 3)]
    assert amounts("Filtered") == amounts("Viewed") == [(1, 11), (2, 20)]
    assert each["Guarded"].rows() == [(1, 11, NORTH), (2, 20, SOUTH), (3, 30, SOUTH)]
    assert each["Partitioned"].rows("Amount", "Region") == [
        *((11, "north"), (20, "south"), (30, "south"))
    ]
    versions = each["Versioned"].rows("Id", "Amount", "_drift_valid_to")
    assert [(id_, amount, end is None) for id_, amount, end in versions] == [
        *((1, 10, False), (1, 11, True), (2, 20, False), (2, 21, True), (3, 30, True))
    ]
    for name in ("Held", "Alerted", "Paused"):
        assert amounts(name) == [(1, 10), (2, 20), (3, 30)]
    assert amounts("Released") == [(1, 10), (2, 20)]
    assert amounts("Approved") == [(1, "10"), (2, "many"), (3, "30")]
    assert amounts("Staged") == [(1, 11), (2, 20), (3, 30), (4, 40)]
    tenants = reader.read_rows(each["Held"].format, results["TenantA"].target)
    assert sorted_rows(tenants, ("_drift_database", "OrderId", "NetAmount")) == TENANT_ROWS
    alerts = [alert.split() for _, *sent in endpoint.take() for alert in sent]
    assert not {"Held", "Alerted"} & {short(table) for _, table in alerts}
    assert ["schema_change", "Shop.dbo.Approved"] in alerts
    waiting = {short(table.table) for table in drift.status(settings).tables if not table.ok}
    assert waiting == {"Held", "Alerted", "Paused"}


@pytest.mark.parametrize(("version", "lake"), archives("snake_case"))
def test_names_in_snake_case_go_on_without_a_reload(spark, each, endpoint):
    each["Nested"].sql("""UPDATE {t} SET Note = '{"xs": [7]}' WHERE Id = 1""")
    change_tenants(each["Nested"].server)

    run = drift.sync(features.settings_of(each, endpoint.url), spark=spark)

    assert [(t.status, t.rows_read, t.schema_update) for t in run.tables] == [("ok", 1, [])] * 3
    assert each["Nested"].rows(part="note__xs") == [(1, 0, 7), (2, 0, 3)]
    tenants = reader.read_rows("iceberg", run.tables[-1].target)
    assert sorted_rows(tenants, ("_drift_database", "order_id", "net_amount")) == TENANT_ROWS
