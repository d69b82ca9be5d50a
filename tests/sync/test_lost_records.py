"""What lies beside a target is guarded and erased, though the control table has lost it."""

import pytest

import drift
from drift.target.locate import related_name
from tests.support import lake
from tests.support.keeping import forget
from tests.support.story import fine
from tests.sync.test_hashing import KEY, hashed
from tests.write.conftest import Sink

pytestmark = pytest.mark.ci
DOCUMENT = "id int PRIMARY KEY, doc varchar(80)"
ITEMS = """(1, '{"to": [{"n": 2, "ssn": "secret"}]}')"""


def adopt_with_approval(t, names):
    forget(t)
    assert f"The lake has clear values of {names}," in t.run(drift.sync, adopt=True).error
    drift.approve(t.all_settings(), t.full_name)
    fine(t.run(drift.sync, adopt=True))


@pytest.fixture
def quarantined(table):
    t = table("iceberg", schema_contract={"columns": "discard_row"})
    t.create("id int PRIMARY KEY, ssn char(3)", "(1, 'one')")
    fine(t.run(drift.sync))
    t.sql("ALTER TABLE {t} ADD note char(6)", "INSERT INTO {t} VALUES (7, 'two', 'secret')")
    fine(t.run(drift.sync))
    return t


@pytest.mark.slow
def test_an_adoption_hashes_the_quarantine_and_the_target(quarantined):
    t = quarantined
    t.settings |= {"hash_columns": ["ssn"], "hash_key": KEY}
    adopt_with_approval(t, "ssn in the quarantine")
    assert t.rows("id", "ssn") == [(1, hashed("one"))]
    assert "two" not in str(t.rows(part="quarantine"))


@pytest.mark.slow
def test_the_quarantine_of_a_dropped_target_is_guarded(quarantined):
    t = quarantined
    lake.remove("iceberg", t.path)
    t.settings["exclude_columns"] = ["ssn"]
    assert "clear values of ssn in the quarantine" in t.run(drift.sync).error
    drift.approve(t.all_settings(), t.full_name)
    fine(t.run(drift.sync))
    assert t.rows("original_row", part="quarantine") == [('{"id":7,"note":"secret"}',)]


@pytest.mark.slow
def test_a_child_table_that_the_adopting_batch_lacks_is_kept_up_later(spark, tmp_path):
    s, schema = Sink(spark, "iceberg", tmp_path, primary_key="id"), "id int, items array<int>"
    fine(s.write(schema, "(1, array(5))", "(2, array(6))"))
    s.settings["state"] = str(tmp_path / "another control table")
    fine(s.write("id int", "(3)", adopt=True))
    fine(s.write(schema, "(1, slice(array(0), 1, 0))"))
    assert s.rows(part="items") == [(2, 0, 6)]


def test_an_erasure_finds_the_quarantine_after_an_adoption(quarantined):
    t = quarantined
    t.sql("DELETE FROM {t} WHERE id = 7")
    forget(t)
    fine(t.run(drift.sync, adopt=True))
    assert t.rows("value", part="quarantine") == [("secret",)]

    drift.erase(t.all_settings(), t.full_name, {"id": 7}, spark=t.spark)
    assert t.rows("value", part="quarantine") == []


@pytest.mark.slow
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
@pytest.mark.slow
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


@pytest.mark.parametrize("fmt", ["iceberg", "postgres"])
def test_an_adoption_drops_the_child_table_of_an_excluded_column(table, fmt):
    t = table(fmt, name="T" * 45, json_columns=["doc"])
    t.create(DOCUMENT, ITEMS)
    fine(t.run(drift.sync))
    child = related_name(t.path, "doc__to")
    assert len(lake.read_rows(fmt, child)) == 1
    t.settings = {"exclude_columns": ["doc"]}

    adopt_with_approval(t, "doc__to")
    assert lake.newest_version(fmt, child) is None


@pytest.mark.slow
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
