"""Values that could change on the way, keys with several spellings, and unfit readers."""

from datetime import datetime
from decimal import Decimal

import pytest

import drift
from tests.support.story import fine, kinds, story

HALF, PAIR, REAL = "NCHAR(55357)", "NCHAR(55357) + NCHAR(56832)", "NCHAR(65533)"
NOON, TEN = "'2024-01-01 12:00 +02:00'", "'2024-01-01 10:00 +00:00'"
AT_TEN = "2024-01-01 10:00:00 +00:00"
WATERMARK = {"read": "watermark", "watermark_column": "rv"}


def create(t, reader, columns, values):
    t.settings.update(WATERMARK if reader == "watermark" else {})
    t.create(f"{columns}, rv rowversion", values, tracking=reader)


@story(
    cases={
        "change_tracking": ("change_tracking", "nvarchar(9)", ""),
        "cdc": ("cdc", "ntext", ""),
        "watermark": ("watermark", "nvarchar(max)", ""),
        "full": ("full", "sql_variant", "nvarchar:"),
    }
)
def test_a_lone_surrogate_stops_the_table_until_it_is_corrected(t, reader, type_, prefix):
    values = f"(id, s) VALUES (1, {REAL} + {PAIR}), (2, N''), (3, NULL)"
    create(t, reader, f"id int PRIMARY KEY, s {type_}", values)
    fine((yield))
    t.sql(f"UPDATE {{t}} SET s = N'a' + {HALF} + N'b' WHERE id = 2")
    assert "s holds a lone surrogate" in (yield).error
    assert t.rows("id", "s") == [(1, f"{prefix}\ufffd😀"), (2, prefix), (3, None)]
    t.sql("UPDATE {t} SET s = N'ab' WHERE id = 2")
    t.forget_queries()
    fine((yield))
    # A full read meets the real U+FFFD again, and CDC the value that was corrected.
    in_bytes = [q for q in t.reads() if f"[{t.name}]" in q and "varbinary(max)" in q]
    assert len(in_bytes) == (reader in ("full", "cdc"))
    assert t.rows("id", "s") == [(1, f"{prefix}\ufffd😀"), (2, f"{prefix}ab"), (3, None)]


@pytest.mark.slow
@story(cases={"change_tracking": ("change_tracking",), "cdc": ("cdc",)})
def test_a_deleted_key_with_a_lone_surrogate_removes_no_other_row(t, reader):
    t.create("k nvarchar(9) COLLATE Latin1_General_BIN2 PRIMARY KEY", f"({REAL})", tracking=reader)
    fine((yield))
    t.sql("INSERT INTO {t} VALUES (NCHAR(56832))")
    assert "leave those rows out with where" in (yield).error
    t.sql("DELETE FROM {t} WHERE k = NCHAR(56832)")
    fine((yield))
    assert t.rows() == [("\ufffd",)]


@pytest.mark.slow
@story(write="append")
def test_a_log_gets_past_a_lone_surrogate_without_its_column(t):
    t.create("id int PRIMARY KEY, s nchar(1)", "(1, N'a')", tracking="cdc")
    fine((yield))
    t.sql(f"UPDATE {{t}} SET s = {HALF}", "UPDATE {t} SET s = N'b'")
    assert "set columns to a list without s until a run has passed it" in (yield).error
    t.settings["columns"] = ["id"]
    fine((yield))
    del t.settings["columns"]
    fine((yield))
    assert [s for _, s in t.rows("_drift_position", "s")] == ["a", None, None, "b"]


@pytest.mark.parametrize("fmt", [pytest.param("delta", marks=pytest.mark.slow), "iceberg"])
@pytest.mark.parametrize("way", ["direct", pytest.param("staged", marks=pytest.mark.slow)])
def test_a_large_load_tells_a_lone_surrogate_from_a_real_mark(table, monkeypatch, fmt, way):
    monkeypatch.setattr("drift.source.sqlserver.at_position.FEW_ROWS", 0)
    t = table(fmt, **({"stage_above_rows": 1} if way == "staged" else {}))
    t.create("id int PRIMARY KEY, s nvarchar(9)", f"(1, {REAL}), (2, N'a' + {HALF})")
    assert "s holds a lone surrogate" in t.run(drift.sync).error
    t.sql(f"UPDATE {{t}} SET s = {PAIR} WHERE id = 2")
    assert fine(t.run(drift.sync)).rows_read == 2
    assert t.rows() == [(1, "\ufffd"), (2, "😀")]


@story(
    on_schema_drift_action="migrate_target",
    on_schema_drift_action_handling="do_schema_drift_action",
)
def test_an_override_to_text_takes_the_seventh_digit_into_the_column(t):
    columns = "id int PRIMARY KEY, at datetime2, six datetime2(6), clock time, zoned datetimeoffset"
    t.create(columns, "(id, at) VALUES (1, '2024-01-01 00:00:00.1234567')")
    assert fine((yield)).caveats == []
    assert t.rows("at") == [(datetime(2024, 1, 1, 0, 0, 0, 123456),)]
    t.settings["type_overrides"] = {"at": "string"}
    assert fine((yield)).caveats == []
    assert t.rows("at") == [("2024-01-01 00:00:00.1234567",)]


@story(json_columns=["doc"])
def test_json_keeps_every_digit_and_every_escape(t):
    documents = [
        '{"big": 1e400, "small": -1E-400, "long": 1.00000000000000000001e0, "s": "1e400 \\"1e400"}',
        f'{{"whole": 1{"0" * 38}1, "exact": 1{"0" * 37}, "fine": 1.2345678901234568e-5}}',
        '{"s": "\\ud83d\\uDE00 \\\\ud83d", "fine": 2e23}',
        '{"s": "\\ud83d"}',
        '{"s": "a", "s": "b"}',
        "{1e400: 1}",
    ]
    values = ", ".join(f"({i}, '{text}')" for i, text in enumerate(documents))
    t.create("id int PRIMARY KEY, doc nvarchar(max)", values)
    t.spark.conf.set("spark.sql.variant.allowDuplicateKeys", "true")
    result = yield
    t.spark.conf.unset("spark.sql.variant.allowDuplicateKeys")
    fine(result)
    rows = [row[1:] for row in t.rows("id", *t.types())]
    assert [{n: v for n, v in zip(t.types(), row, strict=True) if v} for row in rows] == [
        {
            "doc__big": "1e400",
            "doc__small": "-1E-400",
            "doc__long": "1.00000000000000000001e0",
            "doc__s": '1e400 "1e400',
        },
        {
            "id": 1,
            "doc__whole": f"1{'0' * 38}1",
            "doc__exact": Decimal(10**37),
            "doc__fine": 1.2345678901234568e-5,
        },
        {"id": 2, "doc__s": "😀 \\ud83d", "doc__fine": 2e23},
        *({"id": i, "doc": documents[i]} for i in (3, 4, 5)),
    ]


# The reader, the key's type, two spellings of one key, and what the lake has for the second.
SPELLINGS = {
    "offset": ("change_tracking", "datetimeoffset(0)", NOON, TEN, AT_TEN),
    "zero bytes": ("cdc", "varbinary(4)", "0x01", "0x0100", b"\1\0"),
    "negative zero": ("change_tracking", "float", "0e0", "-0e0", 0.0),
    "variant": ("watermark", "sql_variant", "1", "CAST(1 AS money)", "money:1.0000"),
    "width": ("change_tracking", "nvarchar(9)", "N'aか'", "N'\uff21カ'", "\uff21カ"),
}


@story(cases=SPELLINGS)
def test_a_key_in_another_spelling_is_the_same_row(t, reader, type_, first, second, stored):
    columns = f"id int, k {type_}, n int, PRIMARY KEY (id, k)"
    create(t, reader, columns, f"(id, k, n) VALUES (1, {first}, 0), (2, {first}, 0)")
    fine((yield))
    t.sql(f"UPDATE {{t}} SET k = {second}, n = 1")
    if reader != "watermark":
        t.sql("DELETE FROM {t} WHERE id = 2")
    fine((yield))
    assert t.rows("id", "k", "n") == [(1, stored, 1), (2, stored, 1)][: 1 + (reader == "watermark")]


@pytest.mark.slow
@story(cases={"log": ("append",), "mirror": ("merge",)})
def test_a_log_and_a_child_follow_a_respelt_key(t, write):
    t.settings.update(write=write, json_columns=["doc"] if write == "merge" else [])
    t.create("k datetimeoffset(0) PRIMARY KEY, doc varchar(9)", f"({NOON}, '[1]')")
    fine((yield))
    t.sql(f"UPDATE {{t}} SET k = {TEN}, doc = '[2]'")
    fine((yield))
    if write == "merge":
        assert t.rows(part="doc") == [(AT_TEN, 0, 2)]
    else:
        assert t.rows("k", "_drift_op") == [
            (AT_TEN, "update"),
            ("2024-01-01 12:00:00 +02:00", "insert"),
        ]


@pytest.mark.slow
@story(schema_contract={"columns": "discard_row"})
def test_a_respelt_key_settles_its_entry_in_the_quarantine(t):
    t.create("k datetimeoffset(0) PRIMARY KEY", f"({NOON})")
    fine((yield))
    t.sql("ALTER TABLE {t} ADD n int", "UPDATE {t} SET n = 1")
    assert fine((yield)).rows_quarantined == 1
    t.sql(f"UPDATE {{t}} SET k = {TEN}, n = NULL")
    fine((yield))
    assert t.rows("status", part="quarantine") == [("superseded",)]


@story(
    cases={
        "computed key": ("n int NOT NULL, id AS n PRIMARY KEY", {}, "the key column id"),
        "later key": ("n int PRIMARY KEY", {"primary_key": ["late"]}, "the key column late"),
        "where": ("n int PRIMARY KEY", {"where": "late = 5"}, "a column that where needs"),
        "only a word": ("n int PRIMARY KEY", {"where": "'late' <> ''"}, None),
    }
)
def test_auto_passes_over_cdc_that_cannot_serve(t, columns, settings, lacking):
    t.settings.update(settings)
    t.create(columns, "(n) VALUES (1)", tracking="cdc")
    t.sql("ALTER TABLE {t} ADD late int NOT NULL DEFAULT 5")
    result = fine((yield))
    assert result.read == ("full" if lacking else "cdc")
    assert result.read_reason.endswith(f"not capture {lacking}" if lacking else "CDC is on")
    t.sql("UPDATE {t} SET n = 2")
    fine((yield))
    assert t.rows("n") == [(2,)]


@story(json_columns=["doc"])
def test_a_key_is_renamed_in_a_batch_with_no_list_items(t):
    values = """(1, 1, '[{"tags": [7]}]'), (1, 2, '[{"tags": [8]}]')"""
    t.create("a int, b int, doc varchar(99), PRIMARY KEY (a, b)", values)
    fine((yield))
    t.rename("b", "c")
    t.sql("UPDATE {t} SET doc = '[]' WHERE c = 2")
    fine((yield))
    assert t.rows("a", "c", part="doc") == [(1, 1)]
    assert list(t.types("doc__tags")) == ["a", "c", "_drift_index", "_drift_index_2", "value"]
    assert t.rows(part="doc__tags") == [(1, 1, 0, 0, 7)]


@pytest.mark.slow
@story(json_columns=["doc"], on_rename="fail")
def test_a_renamed_json_column_waits_for_approval_and_is_then_followed(t):
    t.create("id int PRIMARY KEY, doc varchar(9)", "(1, '[7]')")
    fine((yield))
    t.rename("doc", "body")
    assert "body: renamed from doc" in (yield).error
    drift.approve(t.all_settings(), t.sql_name, spark=t.spark)
    assert ("renamed", "body") in kinds(fine((yield)))
    assert t.rows(part="doc") == [(1, 0, 7)]


@story(json_columns=["doc"])
def test_a_renamed_json_column_leaves_nothing_stale(t):
    values = """(1, '{"a": 1, "b": 2, "tags": [7], "old": [5]}')"""
    t.create("id int PRIMARY KEY, doc varchar(99)", values)
    fine((yield))
    t.rename("doc", "body")
    t.sql("""UPDATE {t} SET body = '{"a": 10, "tags": [8]}'""")
    fine((yield))
    assert (list(t.types()), t.rows()) == (["id", "body__a", "body__b"], [(1, 10, None)])
    assert (t.rows(part="doc__tags"), t.rows(part="doc__old")) == ([(1, 0, 8)], [])
    t.sql("""UPDATE {t} SET body = '{"a": 10, "tags": [9]}'""")
    assert kinds(fine((yield))) == []
    assert t.rows(part="doc__tags") == [(1, 0, 9)]
    t.sql("ALTER TABLE {t} ADD doc varchar(99)", """UPDATE {t} SET doc = '{"tags": [1]}'""")
    t.settings["json_columns"] = ["body", "doc"]
    assert "a child table's place, is taken" in (yield).error
    assert t.rows(part="doc__tags") == [(1, 0, 9)]
    t.settings["json_columns"] = ["body"]


@pytest.mark.slow
@story(json_columns=["doc"])
def test_a_renamed_key_moves_the_fields_that_share_its_names(t):
    t.create("id int PRIMARY KEY, doc varchar(99)", """(1, '[{"id": 7, "sku": 8}]')""")
    fine((yield))
    t.rename("id", "sku")
    fine((yield))
    assert t.rows("sku", "id", "doc__sku", part="doc") == [(1, 7, 8)]
