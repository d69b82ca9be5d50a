import json

import pytest

from drift.config.templates import snake_case
from drift.schema.changes import AddColumn, DropColumn, RenameColumn
from drift.schema.columns import Field
from drift.schema.positions import Revision
from drift.target.names import NAMES_PROPERTY, Names
from drift.target.protocol import Description
from drift.target.spelling import Spelling
from drift.target.writes import Alter

SPELT = {
    "नाम": "नाम",
    "पूरा नाम": "पूरा_नाम",
    "ชื่อลูกค้า": "ชื่อลูกค้า",
    "Cafe\u0301Name": "cafe\u0301_name",
    "İl": "il",
    "MüşteriİlKodu": "müşteri_il_kodu",
    "I\u0307lçe": "ilçe",
    "Price (€)\u0301": "price",
}


@pytest.mark.parametrize("name", SPELT)
def test_snake_case_keeps_a_letter_with_its_marks(name):
    assert snake_case(name) == SPELT[name]


@pytest.mark.parametrize("expected", [["Discount", "Discount %"], ["Discount %", "Discount"]])
def test_another_tool_s_plain_name_is_that_of_the_column_with_no_sign(expected):
    found = Description(
        Revision("t", "1"), (Field("discount", "int"), Field("discount_", "int")), {}
    )
    names = Names.of("t", Spelling(is_snake_case=True, longest=None), found, expected)
    assert names.source("discount") == "Discount"


def test_a_stored_column_keeps_the_name_that_an_earlier_release_gave_it():
    record = {NAMES_PROPERTY: json.dumps({"न_म": "नाम"})}
    found = Description(Revision("t", "1"), (Field("न_म", "int"),), record)
    names = Names.of("t", Spelling(is_snake_case=True, longest=None), found, ["नाम"])

    changes, _ = names.after(
        [DropColumn("नाम"), AddColumn("नाम", "string"), AddColumn("काम", "int")]
    )

    assert (names.stored("नाम"), names.source("न_म")) == ("न_म", "नाम")
    assert changes == [DropColumn("न_म"), AddColumn("न_म", "string"), AddColumn("काम", "int")]


def test_a_name_that_has_passed_to_another_column_shows_so_before_its_record_is_final():
    def names_of(stored, properties):
        found = Description(Revision("t", "1"), [Field(n, "int") for n in stored], properties)
        return Names.of("t", Spelling(is_snake_case=True, longest=None), found, [])

    record = {NAMES_PROPERTY: json.dumps({"cust_id": "CustId", "cust_id_new": "CustIdNew"})}
    change = Alter([DropColumn("CustId"), RenameColumn("CustIdNew", "CustID")])
    first, _, last = names_of(["cust_id", "cust_id_new"], record).stored_writes(change)

    assert names_of(["cust_id", "cust_id_new"], first.properties).source("cust_id") == "CustId"
    assert names_of(["cust_id_new"], first.properties).source("cust_id_new") == "CustIdNew"
    assert names_of(["cust_id"], first.properties).source("cust_id") == "CustID"
    assert json.loads(last.properties[NAMES_PROPERTY])["cust_id"] == "CustID"


def test_the_column_of_a_seventh_digit_is_named_after_its_own():
    assert (
        Spelling(is_snake_case=True, longest=63)("_drift_100ns_ShippedAt")
        == "_drift_100ns_shipped_at"
    )
