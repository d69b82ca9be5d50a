from pathlib import Path

import pytest

import drift
from drift.config import Output
from drift.config.templates import snake_case
from drift.target.locate import target_name
from tests.support import lake
from tests.support.story import fine, kinds, story

pytestmark = pytest.mark.ci

OUTPUT = {"naming": "snake_case"}
MIGRATE = {
    "on_schema_drift_action": "migrate_target",
    "on_schema_drift_action_handling": "do_schema_drift_action",
}


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        *(("OrderID", "order_id"), ("Unit Price", "unit_price"), ("HTTPServer", "http_server")),
        *(("OrderIDs", "order_ids"), ("Line2Total", "line2_total"), ("50% (net)", "50_net")),
        *(("Doc__ItemNo", "doc__item_no"), ("GrößeÄnderung", "größe_änderung"), ("%", "%")),
        *(("XMLIsValid", "xml_is_valid"), ("Address_Line1", "address_line1")),
    ],
)
def test_a_name_in_snake_case(name, expected):
    assert snake_case(name) == expected


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        ({"schema": "{database}", "table_name": "{table}"}, "c.salesdb.orderline"),
        ({"schema": "raw_{database}", **OUTPUT}, "c.raw_sales_db.sales_db_dbo_order_line"),
        ({"schema": "s", "table_name": "{schema}.{table}"}, "c.s.dbo_orderline"),
        ({"catalog": None, "path": "/l", "table_name": "{table}", **OUTPUT}, "/l/order_line"),
    ],
)
def test_templates_name_the_target(output, expected):
    output = Output(**{"catalog": "c"} | output)
    assert target_name(output, ("SalesDb", "dbo", "OrderLine"), None) == expected


@story(on_rename="follow", **MIGRATE)
def test_settings_and_drift_go_by_the_names_of_the_source(t):
    t.settings["type_overrides"] = {"ShipVia": "bigint"}
    t.create("OrderID varchar(5) PRIMARY KEY, [Unit Price] int, ShipVia int", "('a', 1, 1)")
    yield
    assert list(t.types()) == ["order_id", "unit_price", "ship_via"]
    t.rename("ShipVia", "Ship_Via")
    t.sql("ALTER TABLE {t} ALTER COLUMN [Unit Price] varchar(9)")
    t.sql("ALTER TABLE {t} ADD IsPaid bit NOT NULL DEFAULT 1")
    t.sql("UPDATE {t} SET OrderID = 'A', [Unit Price] = 'x'")
    assert kinds(fine((yield)))[:3] == [
        *(("renamed", "Ship_Via"), ("incompatible", "Unit Price"), ("added", "IsPaid"))
    ]
    assert t.rows("order_id", "unit_price", "ship_via", "is_paid") == [("A", "x", 1, True)]
    fine(t.run(drift.verify))


@story(write="history", comments=True)
def test_a_history_follows_a_swap_of_names(t):
    t.create("Id int PRIMARY KEY, OldA int, OldB int", "(1, 1, 2)")
    yield
    for old, new in ("OldA", "x"), ("OldB", "OldA"), ("x", "OldB"):
        t.rename(old, new)
    t.sql("UPDATE {t} SET OldB = 10")
    fine((yield))
    assert t.rows("old_b", "old_a") == [(1, 2), (10, 2)]


@story()
def test_columns_that_collide_are_found_by_plan(t):
    t.create("OrderID int PRIMARY KEY, Order_ID int", "(1, 1)")
    assert "Order_ID and OrderID would both be order_id" in t.run(drift.plan).error
    assert "would both be" in (yield).error


@story()
def test_a_table_of_another_tool_is_adopted_under_its_names(t):
    t.create("OrderID int PRIMARY KEY, UnitPrice int", "(1, 5)")
    using = "" if t.format == "postgres" else f"USING {t.format}"
    t.by_hand(f"CREATE TABLE {{t}} {using} AS SELECT 1 AS order_id, 4 AS unit_price")
    fine(t.run(drift.sync, adopt=True))
    t.sql("INSERT INTO {t} VALUES (2, 6)")
    fine((yield))
    assert t.rows() == [(1, 5), (2, 6)]


def test_a_table_keeps_its_names_and_a_new_destination_says_what_stays(table):
    t = table("iceberg", name="OrderLine")
    t.create("LineNo2 int PRIMARY KEY, [Order] int", "(1, 1)")
    first = fine(t.run(drift.sync)).target
    t.lake.output |= OUTPUT | {"table_name": "{table}"}
    t.sql("ALTER TABLE {t} ADD UnitPrice int")
    assert "apply to new tables only" in drift.plan(t.all_settings(), spark=t.spark).warnings[0]
    assert fine(t.run(drift.sync)).target == first
    assert list(lake.read_types("iceberg", first)) == ["LineNo2", "Order", "UnitPrice"]

    t.settings["destination"] = "lines"
    run = drift.sync(t.all_settings(), spark=t.spark)
    assert f"Its earlier target {first} keeps its rows" in run.warnings[0]
    assert "order: a word of SQL" in run.tables[0].caveats[0]
    assert list(lake.read_types("iceberg", run.tables[0].target)) == [
        "line_no2",
        "order",
        "unit_price",
    ]


def test_tables_that_collide_fail_alone_before_any_write(table):
    one, other, third = (table("iceberg", name=n) for n in ("OrderLine", "Order_Line", "Third"))
    one.lake.output |= OUTPUT
    for each in (one, other, third):
        each.create("id int PRIMARY KEY", "(1)")

    def run(command, *tables):
        results = command(one.lake.settings(tables), spark=one.spark).tables
        return {each.table.rpartition(".")[2]: each for each in results}

    for command in (drift.plan, drift.sync):
        results = run(command, one, other, third)
        assert {name: each.error_code for name, each in results.items()} == {
            "OrderLine": "target_taken",
            "Order_Line": "target_taken",
            "Third": None,
        }
        assert "would share the target" in results["Order_Line"].error
    assert [each.name[-5:] for each in Path(results["Third"].target).parent.glob("[!_]*")] == [
        "third"
    ]

    # The table that has the target goes on beside a new one.
    fine(run(drift.sync, one)["OrderLine"])
    one.sql("INSERT INTO {t} VALUES (2)")
    results = run(drift.sync, one, other)
    assert results["Order_Line"].error_code == "target_taken"
    rows = lake.read_rows("iceberg", fine(results["OrderLine"]).target)
    assert sorted(row["id"] for row in rows) == [1, 2]
