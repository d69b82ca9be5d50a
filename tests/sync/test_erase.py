import pytest

import drift
from tests.support.story import fine, story

pytestmark = pytest.mark.ci

KEPT = {
    "history": ({"write": "history"}, "cdc"),
    "log": ({"write": "append"}, "change_tracking"),
    "marked": ({"on_delete": "mark"}, None),
}


def erase(t, **key):
    return drift.erase(t.all_settings(), t.full_name, key, spark=t.spark)


@story(cases=KEPT)
def test_every_trace_of_a_key_is_removed_once_the_source_has_none(t, settings, tracking):
    t.settings.update(settings)
    t.create("id varchar(9) PRIMARY KEY, n int", "('Ann', 1), ('Bob', 2)", tracking=tracking)
    yield
    with pytest.raises(drift.TableError, match="The source still has this row"):
        erase(t, id="Ann")
    t.sql("UPDATE {t} SET n = 10 WHERE id = 'Ann'", "DELETE FROM {t} WHERE id = 'Ann'")
    if tracking:
        with pytest.raises(drift.TableError, match="unread changes of this row"):
            erase(t, id="Ann")
    fine((yield))
    arguments = t.all_settings(), t.full_name, {"id": "Ann"}
    assert not drift.erase(*arguments, spark=t.spark, confirm=lambda _: False).done
    assert ("Ann",) in t.rows("id")

    decision = erase(t, ID="ann")
    assert t.rows("id") == [("Bob",)]
    assert ("VACUUM" if t.format == "postgres" else "drift maintain") in decision.message
    events = drift.history(t.all_settings(), tables=t.full_name)
    assert "erased" in str(events) and "ann" not in f"{events}{decision.message}".lower().split()
    assert fine((yield)).status == "unchanged"


@story(on_delete="mark", json_columns="doc", schema_contract={"data_type": "discard_value"})
def test_children_and_quarantined_values_go_too(t):
    t.create(
        "id int PRIMARY KEY, n int, doc varchar(50)",
        """(1, 1, '{"tags": [1, 2]}'), (2, 2, '{"tags": [3]}')""",
    )
    yield
    t.sql("ALTER TABLE {t} ALTER COLUMN n varchar(9)", "UPDATE {t} SET n = 'private'")
    fine((yield))
    t.sql("DELETE FROM {t} WHERE id = 1")
    fine((yield))
    assert len(t.rows("value", part="quarantine")) == 2
    erase(t, id=1)
    assert t.rows("id") == t.rows("id", part="doc__tags") == [(2,)]
    assert t.rows("value", part="quarantine") == [("private",)]


@story()
def test_a_wrong_key_is_refused_and_not_repeated(t):
    t.create("a int, b date, PRIMARY KEY (a, b)", "(1, '2020-01-01')")
    yield
    with pytest.raises(drift.TableError, match=r"--key a=\.\.\. --key b=\.\.\."):
        erase(t, a=1)
    with pytest.raises(drift.TableError, match=r"^The value for b is no date\.$"):
        erase(t, a=1, b="secret")
    with pytest.raises(drift.TableError, match="still has this row"):
        erase(t, a=1, b="2020-01-01")
