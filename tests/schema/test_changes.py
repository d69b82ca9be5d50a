from itertools import permutations

import pytest

from drift.schema.changes import (
    AddColumn,
    DropColumn,
    RenameColumn,
    RetypeColumn,
    in_order,
    steps_done,
    trace,
)
from drift.schema.columns import Field


def fields(names):
    return [Field(name, "int") for name in names.split()]


def test_each_column_is_traced_to_its_origin():
    changes = [
        DropColumn("A"),
        RenameColumn("b", "a"),
        RetypeColumn("a", "int", "string"),
        AddColumn("b", "date"),
    ]
    assert list(trace(fields("a b"), changes).items()) == [
        (Field("a", "string"), Field("b", "int")),
        (Field("b", "date"), None),
    ]


def test_renames_never_meet_a_name_that_is_taken():
    for new in permutations("abcde", 4):
        steps = in_order({old: to for old, to in zip("abcd", new, strict=True) if old != to})
        stages = [list(trace(fields("a b c d"), steps[:n])) for n in range(len(steps) + 1)]
        assert all(len({field.name for field in stage}) == 4 for stage in stages)
        assert stages[-1] == fields(" ".join(new))


INTERRUPTED_SWAP = {
    "not begun": ("a b", 0),
    "one name set aside": ("_drift_renaming_0 b", 1),
    "the other moved": ("_drift_renaming_0 a", 2),
    "finished": ("b a", 3),
    "finished, with a column added by hand": ("b a mine", 3),
    "a column dropped by hand": ("a", None),
}


@pytest.mark.parametrize(("found", "done"), INTERRUPTED_SWAP.values(), ids=list(INTERRUPTED_SWAP))
def test_an_interrupted_swap_is_known_by_its_columns(found, done):
    swap = in_order({"a": "b", "b": "a"})
    assert steps_done(basis=fields("a b"), changes=swap, found=fields(found)) == done
