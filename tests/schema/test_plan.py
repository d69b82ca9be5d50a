"""Plans for a table with the one column n."""

import pytest

from drift.config import TableSettings
from drift.schema.changes import AddColumn, DropColumn, RetypeColumn
from drift.schema.columns import Column, Field, Shape
from drift.schema.declared import SqlType
from drift.schema.events import Drift
from drift.schema.matches import match_columns
from drift.schema.plan import Evidence, Fit, make_plan


def column(type_, name, **sizes):
    return Column("n", type_, SqlType(name, **sizes), 1)


def decimal(precision, scale):
    return column(f"decimal({precision},{scale})", "decimal", precision=precision, scale=scale)


INT, BIGINT = column("int", "int"), column("bigint", "bigint")
TEXT, FLOAT = column("string", "varchar", length=50), column("double", "float")
DRIFT = Drift("n", "string", "int")
NO_VALUES, FITS, RESPELT, LOST = Fit(), Fit(3), Fit(3, 1, 0), Fit(3, 1, 1)
AT_ONCE, MIGRATE, COERCE = "do_schema_drift_action", "migrate_target", "coerce_to_target"
VARIANT = "add_variant_column"


def plan(
    before,
    now,
    fit=FITS,
    action=MIGRATE,
    handling=AT_ONCE,
    *,
    stored=None,
    extra=(),
    key=(),
    data_type="evolve",
    on_widening="align",
    wait=0,
    **evidence,
):
    policy = TableSettings(
        on_schema_drift_action=action,
        on_schema_drift_action_handling=handling,
        on_widening=on_widening,
        fail_once_wait=wait,
    )
    matching = match_columns(
        Shape((now,), key),
        synced=Shape((before,), key),
        retired=(),
        fields=[Field("n", stored or before.type), *extra],
        policy=policy,
    )
    evidence = Evidence({"n": fit}, **evidence)
    return make_plan(matching, evidence, policy, stored_type=str, key=key, data_type=data_type)


# before, now, the values; the target's type, whether it is read again, events
TYPE_CHANGES = {
    "unchanged": (INT, INT, FITS, "int", False, []),
    "a narrower source": (BIGINT, INT, FITS, "bigint", False, ["safe"]),
    "wider, and the values fit": (INT, BIGINT, FITS, "int", False, ["narrower"]),
    "wider, and one does not": (INT, BIGINT, LOST, "bigint", False, ["incompatible"]),
    "rounded in place": (decimal(18, 4), decimal(16, 2), FITS, "decimal(18,4)", True, ["safe"]),
    "a number becomes text": (INT, TEXT, FITS, "string", False, ["incompatible"]),
    "with no row read": (INT, TEXT, NO_VALUES, "string", False, ["incompatible"]),
    "SQL Server spells floats otherwise": (FLOAT, TEXT, FITS, "string", True, ["incompatible"]),
    "text becomes a number": (TEXT, INT, FITS, "string", True, ["safe"]),
    "NULLs of a DataFrame": (
        *(Column("n", "int"), Column("n", "string"), NO_VALUES),
        *("int", False, ["safe"]),
    ),
}


@pytest.mark.parametrize("case", TYPE_CHANGES.values(), ids=TYPE_CHANGES)
def test_a_type_change_decides_the_stored_type_the_backfill_and_the_event(case):
    before, now, fit, stored, is_read_again, events = case
    found = plan(before, now, fit)

    assert (found.fields, bool(found.backfill)) == ((Field("n", stored),), is_read_again)
    assert [event.kind for event in found.events] == events


def test_a_stored_value_that_does_not_convert_is_read_again():
    assert plan(INT, TEXT, unconvertible=["n"]).backfill == ("n",)


def test_widening_needs_no_action_but_obeys_a_contract():
    found = plan(INT, BIGINT, LOST, "fail", "fail_once", on_widening="migrate")
    assert found.changes == (RetypeColumn("n", "int", "bigint"),)
    assert plan(INT, BIGINT, LOST, on_widening="migrate", data_type="freeze").stop


def test_scale_that_costs_integer_digits_is_no_widening():
    assert plan(decimal(17, 0), decimal(17, 2), LOST, "fail", on_widening="migrate").stop


PENDING, ACCEPTED, APPROVED = ({name: [DRIFT]} for name in ("pending", "accepted", "approved"))
WAITS = PENDING | {"wait": "30min", "waiting": [DRIFT]}
OTHER = [Drift("n", "date", "int")]

# For an int that became text: action, handling, values, what is known; the stop's first words
STOPS = {
    "fail": ("fail", AT_ONCE, FITS, {}, "on_schema_drift_action=fail"),
    "fail goes on failing": ("fail", "fail_once", FITS, PENDING, "on_schema_drift_action=fail"),
    "fail, approved": ("fail", "fail_once", LOST, APPROVED, None),
    "once": (MIGRATE, "fail_once", FITS, {}, "handling=fail_once"),
    "not twice": (MIGRATE, "fail_once", FITS, PENDING, None),
    "once for each drift": (MIGRATE, "fail_once", FITS, {"pending": OTHER}, "handling=fail_once"),
    "a wait begins": (MIGRATE, "fail_once", FITS, {"wait": "30min"}, "first run after the wait"),
    "a wait goes on": (MIGRATE, "fail_once", FITS, WAITS, "first run after the wait"),
    "a wait is over": (MIGRATE, "fail_once", FITS, WAITS | {"waiting": []}, None),
    "a wait is ended": (MIGRATE, "fail_once", FITS, WAITS | APPROVED, None),
    "only fail_once waits": (MIGRATE, AT_ONCE, FITS, WAITS, None),
    "no wait ends a fail": ("fail", "fail_once", FITS, WAITS, "on_schema_drift_action=fail"),
    "accepted": (COERCE, "fail_once", RESPELT, ACCEPTED, None),
    "values are still checked": (COERCE, "fail_once", LOST, ACCEPTED, "1 value of n"),
    "nothing to do": (MIGRATE, "do_nothing", FITS, {}, None),
    "do_nothing is strict": (COERCE, "do_nothing", RESPELT, {}, "handling=do_nothing"),
    "held": (MIGRATE, "require_approval", FITS, PENDING, "handling=require_approval"),
    "approved": (MIGRATE, "require_approval", FITS, APPROVED, None),
    "another was approved": (MIGRATE, "require_approval", FITS, {"approved": OTHER}, "is held"),
    "a key has no variant": (VARIANT, AT_ONCE, LOST, {"key": ("n",)}, "can have no variant"),
    "frozen": (MIGRATE, AT_ONCE, FITS, {"data_type": "freeze"}, "data_type=freeze"),
    "frozen, approved": ("fail", AT_ONCE, LOST, APPROVED | {"data_type": "freeze"}, None),
    "discards outrank the action": ("fail", "fail_once", LOST, {"data_type": "discard_row"}, None),
}


@pytest.mark.parametrize(("action", "handling", "fit", "known", "words"), STOPS.values(), ids=STOPS)
def test_drift_stops_a_table_unless_its_policy_lets_it_through(action, handling, fit, known, words):
    found = plan(INT, TEXT, fit, action, handling, **known)

    if words is None:
        assert found.stop is None
    else:
        assert words in found.stop.reason
        assert found.stop.is_held == (handling == "require_approval")
        assert found.stop.pending == (() if handling == "do_nothing" else (DRIFT,))
        assert not (found.changes or found.casts or found.backfill)


def test_the_message_names_both_types_and_the_next_step():
    assert plan(INT, TEXT, handling="fail_once").stop.message("lake/t") == (
        "Schema drift detected for lake/t: [n: source=string target=int (incompatible)]\n"
        "- on_schema_drift_action_handling=fail_once: this run fails and the drift is recorded; "
        "the next run applies on_schema_drift_action=migrate_target to this table only"
    )


def test_drift_that_went_away_clears_itself():
    assert [event.kind for event in plan(INT, INT, **PENDING).events] == ["cleared"]


def test_a_key_stays_coerced_in_a_batch_of_only_deletes():
    # Strictly, the deleted '007' would not be the stored 7, and the row would stay.
    found = plan(TEXT, TEXT, NO_VALUES, COERCE, stored="int", key=("n",), **ACCEPTED)
    assert [cast.lenient for cast in found.casts] == [True]
    assert not found.events


def test_a_key_that_may_no_longer_be_coerced_stops_a_batch_of_only_deletes():
    assert plan(TEXT, TEXT, NO_VALUES, "fail", stored="int", key=("n",), **ACCEPTED).stop


def test_a_column_stays_coerced_in_an_empty_batch():
    assert plan(TEXT, TEXT, NO_VALUES, COERCE, stored="int", **ACCEPTED).casts[0].lenient


def test_a_coerced_column_migrates_with_no_row_changed_and_is_read_again():
    found = plan(TEXT, TEXT, NO_VALUES, stored="int", **ACCEPTED)
    assert (found.fields, found.backfill) == ((Field("n", "string"),), ("n",))


WITH_VARIANT = {
    "stored": "int",
    "extra": [Field("n__v_text", "string")],
    "variants": {"n": ("n__v_text",)},
}


def test_a_variant_is_added_only_for_a_value_that_needs_it():
    fitting = plan(INT, TEXT, FITS, VARIANT)
    assert (fitting.stop, fitting.changes) == (None, ())
    assert plan(INT, TEXT, RESPELT, VARIANT).changes == (AddColumn("n__v_text", "string"),)


def test_a_variant_is_written_even_when_every_value_fits():
    [cast] = plan(TEXT, TEXT, FITS, VARIANT, **WITH_VARIANT).casts
    assert (cast.variants, cast.overflow) == ((Field("n__v_text", "string"),), None)


def test_migrating_folds_the_variants():
    found = plan(TEXT, TEXT, **WITH_VARIANT)
    assert found.changes == (RetypeColumn("n", "int", "string"), DropColumn("n__v_text"))
    assert not found.variants


def test_variants_go_with_a_column_that_is_dropped_and_added_again():
    again = Column("n", "int", SqlType("int"), 2)
    found = plan(TEXT, again, action=VARIANT, **WITH_VARIANT)
    assert [field.name for field in found.fields] == ["n__retired", "n__retired__v_text", "n"]
    assert found.variants == {"n__retired": ("n__retired__v_text",)}


def test_variants_are_found_whatever_the_case_of_their_column():
    found = plan(TEXT, TEXT, action=VARIANT, **WITH_VARIANT | {"variants": {"N": ("n__v_text",)}})
    assert (found.changes, found.variants) == ((), {"n": ("n__v_text",)})
