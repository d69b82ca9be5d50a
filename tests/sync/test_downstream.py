"""Audit columns, comments, properties, clustering, and spatial values as text."""

import pytest

import drift
from tests.support import lake
from tests.support.postgres import running, sql_name
from tests.support.story import fine, story

pytestmark = pytest.mark.ci

OUTPUT = {"table_properties": {"delta.enableChangeDataFeed": True, "team": "it's ours"}}
MODES = {"mark": ({"on_delete": "mark"},), "history": ({"write": "history"},)}


@story(audit_columns=True, cases=MODES)
def test_audit_columns_tell_of_the_last_write_and_are_no_difference(t, settings):
    t.settings.update(settings)
    t.create("id int PRIMARY KEY, n int", "(1, 1), (2, 2), (3, 3)")
    yield
    (first,) = set(t.rows("_drift_run_id", "_drift_synced_at"))
    t.sql("UPDATE {t} SET n = IIF(id = 2, 20, n)", "DELETE FROM {t} WHERE id = 3")
    fine((yield))
    stamps = t.rows("id", "_drift_run_id", "_drift_synced_at")
    assert stamps[0] == (1, *first)
    assert all(run != first[0] and at > first[1] for _, run, at in stamps[1:])
    assert fine(t.run(drift.sync, reload=True)).rows_written == 0
    fine(t.run(drift.verify))


@story()
def test_audit_columns_can_be_added_later(t):
    t.create("id int PRIMARY KEY, n int", "(1, 1), (2, 2)")
    yield
    t.settings["audit_columns"] = True
    t.sql("UPDATE {t} SET n = 20 WHERE id = 2")
    fine((yield))
    assert [(id_, bool(run)) for id_, run in t.rows("id", "_drift_run_id")] == [
        (1, False),
        (2, True),
    ]


def describe(t, text, column=None, verb="add"):
    level = f", 'COLUMN', '{column}'" if column else ""
    t.sql(
        f"EXEC sp_{verb}extendedproperty 'MS_Description', N'{text}', 'SCHEMA', 'dbo', 'TABLE', "
        f"'{{name}}'{level}"
    )


def comments(t):
    if t.format == "postgres":
        table = f"'{sql_name(t.path)}'::regclass"
        parts = (f"obj_description({table})", *(f"col_description({table}, {n})" for n in (2, 3)))
        return list(running[0].sql(f"SELECT {', '.join(parts)}")[0])
    shown = t.spark.sql(f"DESCRIBE TABLE EXTENDED {t._target()._table}").collect()
    return [{r[0]: r[1] for r in shown}.get("Comment"), shown[1][2], shown[2][2]]


@story(comments=True, on_schema_drift_action="migrate_target")
def test_descriptions_become_comments_and_one_by_hand_is_kept(t):
    t.settings["on_schema_drift_action_handling"] = "do_schema_drift_action"
    t.create("id int PRIMARY KEY, a int, b int", "(1, 1, 1)")
    for text, column in ("Orders", None), ("It''s a \\ token", "a"), ("Old", "b"):
        describe(t, text, column)
    fine((yield))
    assert comments(t) == ["Orders", "It's a \\ token", "Old"]
    by_hand = (
        "COMMENT ON COLUMN {t}.b IS"
        if t.format == "postgres"
        else "ALTER TABLE {t} ALTER COLUMN b COMMENT"
    )
    t.by_hand(f"{by_hand} 'Mine'")
    describe(t, "New", "a", "update")
    describe(t, "Newer", "b", "update")
    fine((yield))
    t.sql("ALTER TABLE {t} ALTER COLUMN a varchar(9)", "UPDATE {t} SET a = 'x'")
    fine((yield))
    assert comments(t) == ["Orders", "New", "Mine"]


@story(lakes_only=True, cluster_by=["N", "id"])
def test_clustering_follows_the_setting(t):
    def clustering():
        target = t._target()
        if t.format == "iceberg":
            return target.describe().properties.get("sort-order")
        return t.spark.sql(f"DESCRIBE DETAIL {target._table}").first()["clusteringColumns"]

    t.create("id int PRIMARY KEY, n int", "(1, 1)")
    fine((yield))
    assert clustering() in (["n", "id"], "n ASC NULLS FIRST, id ASC NULLS FIRST")
    t.settings["cluster_by"] = []
    t.sql("UPDATE {t} SET n = 2")
    fine((yield))
    assert not clustering()


@story(lakes_only=True)
def test_properties_are_set_and_the_change_data_feed_works(t):
    t.create("id int PRIMARY KEY, n int", "(1, 1), (2, 2)")
    yield
    assert t._target().describe().properties["team"] == "it's ours"
    start = t.version() + 1
    t.sql("UPDATE {t} SET n = 10 WHERE id = 1", "DELETE FROM {t} WHERE id = 2")
    fine((yield))
    if t.format == "delta":
        options = {"readChangeFeed": "true", "startingVersion": start}
        feed = t.spark.read.format("delta").options(**options).load(t.path)
        assert sorted(map(tuple, feed.select("_change_type", "n").collect())) == [
            *(("delete", 2), ("update_postimage", 10), ("update_preimage", 1))
        ]


def test_a_new_property_wakes_an_idle_table(table):
    t = table("iceberg")
    t.create("id int PRIMARY KEY", "(1)")
    fine(t.run(drift.sync))
    t.lake.output["table_properties"] = {"team": 7}
    fine(t.run(drift.sync))
    assert lake.iceberg_table(t.path).properties["team"] == "7"


@story(cases={"tracked": ("change_tracking",), "cdc": ("cdc",)})
def test_spatial_values_and_paths_become_text(t, tracking):
    point = "0xE6100000010C0000000000C047400000000000A05EC0"  # latitude 47.5, longitude -122.5
    t.create(
        "id int PRIMARY KEY, g geography, h hierarchyid", f"(1, {point}, 0x5BC0)", tracking=tracking
    )
    yield
    t.settings.update(type_overrides={"g": "string", "h": "string"})
    t.settings.update(on_schema_drift_action="migrate_target")
    t.settings.update(on_schema_drift_action_handling="do_schema_drift_action")
    t.sql("INSERT INTO {t} VALUES (2, NULL, 0x)")
    fine((yield))
    assert t.rows() == [(1, "POINT (-122.5 47.5)", "/1/3/"), (2, None, "/")]


@pytest.mark.parametrize("place", ["cluster_by", "table_properties"])
def test_what_has_no_meaning_in_postgres_is_refused_by_name(place):
    output = {"format": "postgres", "host": "h", "database": "d", "user": "u"}
    tables = {"databases": [{"name": "d", "tables": "t"}]}
    (tables if place == "cluster_by" else output)[place] = (
        "id" if place == "cluster_by" else {"a": 1}
    )
    settings = {"source": {"host": "h"}, "output": output, "state": {"path": "s"}}
    with pytest.raises(drift.SettingsError, match=f"{place}: this is not for format: postgres"):
        drift.load_settings(settings | {"data_retrieval": tables})
