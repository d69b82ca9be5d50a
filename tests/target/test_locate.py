import re

import pytest

from drift.config.settings import Output
from drift.target.formats import open_target
from drift.target.locate import target_name

LAKE = Output(path="/lake")
CATALOG = Output.model_validate({"catalog": "main", "schema": "raw"})


@pytest.mark.parametrize(
    ("table", "folder", "name"),
    [
        ("Location", "SalesDb.dbo.Location", "salesdb_dbo_location"),
        ("Order Details", "SalesDb.dbo.Order Details", "salesdb_dbo_order_details"),
        ("it's v1.2", "SalesDb.dbo.it's v1.2", "salesdb_dbo_it_s_v1_2"),
        ("a[1]*", "SalesDb.dbo.a_1___HASH", "salesdb_dbo_a_1__"),
        ("VAT %", "SalesDb.dbo.VAT __HASH", "salesdb_dbo_vat__"),
        ("t@v1", "SalesDb.dbo.t_v1_HASH", "salesdb_dbo_t_v1"),
        ("/../../x", "SalesDb.dbo._.._.._x_HASH", "salesdb_dbo________x"),
        ("顧客", "SalesDb.dbo.顧客", "salesdb_dbo____HASH"),
    ],
)
def test_a_table_s_name_becomes_a_safe_folder_or_catalog_name(table, folder, name):
    names = [target_name(output, ("SalesDb", "dbo", table), None) for output in (LAKE, CATALOG)]
    masked = [re.sub(r"_[0-9a-f]{8}$", "_HASH", found) for found in names]
    assert masked == [f"/lake/{folder}", f"main.raw.{name}"]


def test_a_destination_takes_the_place_of_the_name():
    origin = ("SalesDb", "dbo", "Location")
    assert target_name(LAKE, origin, "My Places") == "/lake/My Places"
    assert target_name(CATALOG, origin, "My Places") == "main.raw.my_places"
    assert target_name(LAKE, origin, "..").startswith("/lake/___")


def test_unsafe_and_long_names_stay_apart():
    tables = ("a_b", "a/b", "a:b", "顧" * 127 + "a", "顧" * 127 + "b")
    folders = {target_name(LAKE, ("Db", "dbo", table), None)[len("/lake/") :] for table in tables}
    assert len(folders) == len(tables)
    assert max(len(folder.encode()) for folder in folders) <= 255


@pytest.mark.parametrize("format", ["delta", "iceberg"])
def test_opening_needs_no_spark(format, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    output = Output(format=format, path="/lake")
    assert open_target(None, output, "lake/payments/").name == str(tmp_path / "lake/payments")
    assert open_target(None, output, "main.raw.payments").name == "main.raw.payments"
