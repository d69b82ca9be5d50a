import shutil
from decimal import Decimal
from unittest.mock import patch

import pytest

from drift.replication.executor import Executor
from drift.rows import nested
from tests.support.story import fine, kinds

DOC = "id int, doc string"


def doc(number, text):
    return f"({number}, '{text}')"


@pytest.mark.parametrize("fmt", [pytest.param("delta", marks=pytest.mark.slow), "iceberg"])
def test_json_becomes_columns_and_child_tables(sink, fmt):
    s = sink(fmt, primary_key="id", json_columns="doc")
    fine(
        s.write(
            DOC,
            doc(
                1,
                '{"pricing": {"currency": "EUR", "tax": {"kind": "vat"}}, '
                '"items": [{"id": 7, "tags": ["a", "b"]}, {"id": 8}]}',
            ),
            doc(
                2,
                '{"pricing": {"currency": "USD"}, "big": 12345678901234567.891, '
                '"items": [{"id": 9}]}',
            ),
        )
    )
    assert s.rows("id", "doc__pricing__currency", "doc__pricing__tax__kind", "doc__big") == [
        (1, "EUR", "vat", None),
        (2, "USD", None, Decimal("12345678901234567.891")),
    ]
    assert s.types("doc__items") == {"id": "int", "_drift_index": "int", "items__id": "bigint"}
    assert s.rows(part="doc__items") == [(1, 0, 7), (1, 1, 8), (2, 0, 9)]
    assert s.rows(part="doc__items__tags") == [(1, 0, 0, "a"), (1, 0, 1, "b")]

    changed = doc(1, '{"pricing": {"tax": {"kind": {"code": 3}}}, "items": [{"id": 8}]}')
    frozen = s.write(DOC, changed, schema_contract={"data_type": "freeze"})
    assert "doc__pricing__tax__kind__code" in frozen.error and "data_type=freeze" in frozen.error
    assert len(s.rows(part="doc__items")) == 3

    result = fine(s.write(DOC, changed))
    assert kinds(result) == [("added", "doc__pricing__tax__kind__code")]
    columns = ("doc__pricing__currency", "doc__pricing__tax__kind", "doc__pricing__tax__kind__code")
    assert s.rows("id", *columns) == [(1, None, None, 3), (2, "USD", None, None)]
    assert s.rows(part="doc__items") == [(1, 0, 8), (2, 0, 9)]
    assert s.rows(part="doc__items__tags") == []


def test_malformed_and_deep_json_is_never_a_silent_null(sink):
    s = sink("iceberg", primary_key="id", json_columns="doc", max_depth=2)
    rows = (doc(1, '{"a": 1} and more'), doc(2, '{"a": {"b": {"c": 1.10}}}'), doc(3, "{broken"))

    error = s.write(DOC, *rows, schema_contract="freeze").error
    assert "doc: malformed JSON in 2 rows" in error
    assert "doc__a__b: nested deeper than max_depth (2) in 1 row" in error

    fine(s.write(DOC, *rows))
    assert s.rows() == [
        (1, '{"a": 1} and more', None),
        (2, None, '{"c":1.1}'),
        (3, "{broken", None),
    ]


@pytest.mark.slow
def test_a_child_has_its_own_contract_and_follows_a_discarded_parent(sink):
    s = sink(
        "delta",
        primary_key="id",
        schema_contract={"data_type": "discard_row"},
        children={"lines": {"schema_contract": {"columns": "discard_value"}}},
    )
    fine(s.write("id int, n int, lines array<struct<q:int>>", "(1, 1, array(struct(1)))"))

    result = fine(
        s.write(
            "id int, n string, lines array<struct<q:int, note:string>>",
            "(1, 'bad', array(struct(5, ''), struct(6, '')))",
            "(2, '2', array(struct(2, 'hi')))",
        )
    )

    assert result.rows_quarantined == 2
    assert s.rows() == [(1, 1), (2, 2)]
    assert s.rows(part="lines") == [(1, 0, 1), (2, 0, 2)]
    assert s.quarantine("child_table", "list_index", "column_name", "value") == [
        ("", "", "n", "bad"),
        ("lines", "0", "note", "hi"),
    ]


@pytest.mark.ci
def test_items_carry_no_copy_of_their_parent_and_are_still_replayed_from_it(sink):
    s = sink("iceberg", primary_key="id", schema_contract={"columns": "discard_value"})
    fine(s.write("id int, lines array<struct<q:int>>", "(1, array(struct(1)))"))
    schema = "id int, lines array<struct<q:int, note:string>>"
    row = "(2, array(struct(2, 'a'), struct(3, 'b')))"

    with patch.object(nested, "stage", wraps=nested.stage) as stage:
        fine(s.write(schema, row))
    items = stage.call_args.args[0].selectExpr("length(_drift_original.row)")
    assert [length for (length,) in items.collect()] == [64, 64]
    whole = '{"id":2,"lines":[{"q":2,"note":"a"},{"q":3,"note":"b"}]}'
    assert s.quarantine("list_index", "original_row") == [("0", whole), ("1", whole)]

    fine(s.write(schema, schema_contract="evolve", replay=True))
    assert s.rows(part="lines") == [(1, 0, 1, None), (2, 0, 2, "a"), (2, 1, 3, "b")]


@pytest.mark.ci
def test_fields_are_found_below_the_levels_of_one_pass(sink):
    s = sink("iceberg", primary_key="id", json_columns=["doc"], max_depth=20)
    fine(s.write("id int, doc string", """(1, '{"a":{"b":{"c":{"d":{"e":7}}},"n":1}}')"""))
    assert s.rows("doc__a__b__c__d__e", "doc__a__n") == [(7, 1)]


@pytest.mark.ci
def test_a_field_that_is_stored_as_text_keeps_the_spelling_of_json(sink):
    migrates = {"on_schema_drift_action": "migrate_target"}
    migrates |= {"on_schema_drift_action_handling": "do_schema_drift_action"}
    s = sink("iceberg", primary_key="id", json_columns="doc", **migrates)
    values = '{"b": true, "d": 1.23456785e7, "l": [false]}'
    fine(s.write(DOC, doc(1, values)))
    fine(s.write(DOC, doc(2, '{"b": "n/a", "d": "n/a", "l": ["n/a"]}')))
    fine(s.write(DOC, doc(3, values)))
    assert s.rows() == [(1, "true", "12345678.5"), (2, "n/a", "n/a"), (3, "true", "12345678.5")]
    assert s.rows(part="doc__l") == [(1, 0, "false"), (2, 0, "n/a"), (3, 0, "false")]


@pytest.mark.ci
def test_a_retried_append_adds_its_items_once(sink):
    s, apply = sink("iceberg", primary_key="id", write="append"), Executor._apply
    columns = "id int, tags array<int>, at timestamp"

    def fails_for_the_parent(executor, *arguments):
        if "__tags" not in executor.target.name:
            raise OSError("lost")
        return apply(executor, *arguments)

    fine(s.write(columns, "(1, array(7), NULL)", batch_id=1))
    with patch.object(Executor, "_apply", fails_for_the_parent):
        assert not s.write(columns, "(2, array(8), current_timestamp())", batch_id=2).ok
    fine(s.write(columns, "(2, array(8), current_timestamp())", batch_id=2))
    fine(s.write(columns, "(2, array(8), NULL)", batch_id=3))
    assert s.rows("id") == [(1,), (2,), (2,)]
    assert s.rows(part="tags") == [(1, 0, 7), (2, 0, 8), (2, 0, 8)]

    for place in (s.path, f"{s.path}__tags"):
        shutil.rmtree(place)
    fine(s.write(columns, "(1, array(7), NULL)", batch_id=1))
    fine(s.write(columns, "(2, array(8), NULL)", batch_id=3))
    assert s.rows(part="tags") == [(1, 0, 7), (2, 0, 8)]
