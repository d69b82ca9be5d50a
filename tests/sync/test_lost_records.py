"""What lies beside a target is guarded and erased, though the control table has lost it."""

import pytest

import drift
from drift.target.locate import related_name
from tests.support import lake
from tests.support.keeping import forget
from tests.support.story import fine
from tests.sync.test_hashing import KEY, hashed

pytestmark = pytest.mark.ci
DOCUMENT = "id int PRIMARY KEY, doc varchar(80)"
ITEMS = """(1, '{"to": [{"n": 2, "ssn": "secret"}]}')"""


def adopt_with_approval(t, names):
    forget(t)
    assert f"The lake has clear values of {names}," in t.run(drift.sync, adopt=True).error
    drift.approve(t.all_settings(), t.full_name)
    fine(t.run(drift.sync, adopt=True))


def test_an_erasure_finds_the_quarantine_after_an_adoption(table):
    t = table("iceberg", schema_contract={"columns": "discard_row"})
    t.create("id int PRIMARY KEY", "(1)")
    fine(t.run(drift.sync))
    t.sql("ALTER TABLE {t} ADD note char(6)", "INSERT INTO {t} VALUES (7, 'secret')")
    fine(t.run(drift.sync))
    t.sql("DELETE FROM {t} WHERE id = 7")
    forget(t)
    fine(t.run(drift.sync, adopt=True))
    assert t.rows("value", part="quarantine") == [("secret",)]

    drift.erase(t.all_settings(), t.full_name, {"id": 7}, spark=t.spark)
    assert t.rows("value", part="quarantine") == []


def test_an_adoption_hashes_a_variant_too(table):
    t = table(
        "iceberg",
        on_schema_drift_action="add_variant_column",
        on_schema_drift_action_handling="do_schema_drift_action",
    )
    t.create("id int PRIMARY KEY, phone int", "(1, 5)")
    fine(t.run(drift.sync))
    t.sql("ALTER TABLE {t} ALTER COLUMN phone varchar(11)", "UPDATE {t} SET phone = 'secret'")
    fine(t.run(drift.sync))
    t.database_settings["hash_key"], t.settings["hash_columns"] = KEY, ["phone"]

    adopt_with_approval(t, "phone__v_text")
    assert t.rows("phone", "phone__v_text") == [(hashed("secret"), hashed("secret"))]


@pytest.mark.parametrize(
    ("setting", "left"), [("exclude_columns", ()), ("hash_columns", (hashed("secret"),))]
)
def test_an_adoption_guards_the_fields_of_a_child_table(table, setting, left):
    t = table("iceberg", json_columns=["doc"])
    t.create(DOCUMENT, ITEMS)
    fine(t.run(drift.sync))
    t.database_settings["hash_key"], t.settings[setting] = KEY, ["doc__to__ssn"]

    adopt_with_approval(t, "doc__to__ssn")
    assert t.rows(part="doc__to") == [(1, 0, 2, *left)]
    forget(t)
    fine(t.run(drift.sync, adopt=True))
    assert t.rows(part="doc__to") == [(1, 0, 2, *left)]


def test_an_adoption_drops_an_excluded_child_table(table):
    t = table("iceberg", json_columns=["doc"])
    t.create(DOCUMENT, ITEMS)
    fine(t.run(drift.sync))
    t.settings["exclude_columns"] = ["doc__to"]

    adopt_with_approval(t, "doc__to")
    assert lake.newest_version("iceberg", related_name(t.path, "doc__to")) is None


def test_an_adoption_empties_a_child_table_whose_lists_are_gone(table):
    t = table("iceberg", json_columns=["doc"])
    t.create(DOCUMENT, ITEMS)
    fine(t.run(drift.sync))
    t.sql("UPDATE {t} SET doc = '{}'")
    forget(t)
    fine(t.run(drift.sync, adopt=True))
    assert t.rows(part="doc__to") == []

    t.sql("""UPDATE {t} SET doc = '{"to": [{"n": 3, "ssn": "x"}]}'""")
    fine(t.run(drift.sync))
    assert t.rows(part="doc__to") == [(1, 0, 3, "x")]
