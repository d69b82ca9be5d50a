import struct
from datetime import date, datetime
from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from drift.schema.types import Verdict, holds, judge
from drift.schema.variants import common_type, variant_for

SAME, SAFE, VALUES, INCOMPATIBLE = Verdict

# incoming, stored, verdict
CASES = {
    "unchanged": ("int", "int", SAME),
    "int into bigint": ("int", "bigint", SAFE),
    "bigint into int": ("bigint", "int", VALUES),
    "more integer digits in the target": ("decimal(9,2)", "decimal(18,2)", SAFE),
    "more integer digits in the source": ("decimal(18,2)", "decimal(9,2)", VALUES),
    "more scale in the source": ("decimal(9,4)", "decimal(9,2)", VALUES),
    "the target's scale eats integer digits": ("decimal(17,0)", "decimal(17,2)", VALUES),
    "int into ten digits": ("int", "decimal(10,0)", SAFE),
    "int into nine digits": ("int", "decimal(9,0)", VALUES),
    "nine digits into int": ("decimal(9,0)", "int", SAFE),
    "ten digits into int": ("decimal(10,0)", "int", VALUES),
    "cents into bigint": ("decimal(3,2)", "bigint", VALUES),
    "int into double": ("int", "double", SAFE),
    "int into float": ("int", "float", VALUES),
    "bigint into double": ("bigint", "double", VALUES),
    "float into double": ("float", "double", SAFE),
    "double into float": ("double", "float", VALUES),
    "a tenth has no binary form": ("decimal(2,1)", "double", VALUES),
    "bit into a number": ("boolean", "smallint", SAFE),
    "bit into a pure fraction": ("boolean", "decimal(2,2)", INCOMPATIBLE),
    "number into bit": ("smallint", "boolean", INCOMPATIBLE),
    "date into a time": ("date", "timestamp_ntz", SAFE),
    "time into a date": ("timestamp_ntz", "date", VALUES),
    "wall clock into an instant": ("timestamp_ntz", "timestamp", INCOMPATIBLE),
    "bytes into text": ("binary", "string", SAFE),
    "text into a number": ("string", "int", INCOMPATIBLE),
    "text into bit": ("string", "boolean", INCOMPATIBLE),
    "only NULLs": ("void", "date", SAFE),
}


@pytest.mark.parametrize(("incoming", "stored", "expected"), CASES.values(), ids=list(CASES))
def test_a_pair_of_types_is_judged_by_what_the_target_can_hold(incoming, stored, expected):
    assert judge(stored=stored, incoming=incoming) is expected


# The model: a type is a test for values, and a few values that are the hardest to hold.
BITS = {"tinyint": 8, "smallint": 16, "int": 32, "bigint": 64}
FLOATS = {"float": "f", "double": "d"}
DECIMALS = {f"decimal({p},{s})": (p, s) for p in range(1, 39) for s in range(p + 1)}
EXTREMES = {
    "boolean": [Fraction(0), Fraction(1)],
    "float": [Fraction(2.0**127), Fraction(2.0**-149), Fraction(2**24 - 1)],
    "double": [Fraction(2.0**1023), Fraction(2.0**-1074), Fraction(2**53 - 1)],
    "date": [datetime(1, 1, 1), datetime(9999, 12, 31)],
    "timestamp_ntz": [datetime.min, datetime.max],
    "timestamp": [date.min],  # stands for an instant, which no other type has
    "binary": [b"\xff"],
    "string": ["A7"],
    **{name: [Fraction(-(2 ** (n - 1))), Fraction(2 ** (n - 1) - 1)] for name, n in BITS.items()},
    **{
        name: [Fraction(10**p - 1, 10**s), Fraction(-1, 10**s)] for name, (p, s) in DECIMALS.items()
    },
}
PLAIN = sorted(EXTREMES.keys() - DECIMALS.keys())


def has(type_, value):
    if type_ == "string" or value in EXTREMES[type_]:
        return True
    if not isinstance(value, Fraction):
        return type_ == "timestamp_ntz" and isinstance(value, datetime)
    if type_ in BITS:
        return value.denominator == 1 and EXTREMES[type_][0] <= value <= EXTREMES[type_][1]
    if type_ in DECIMALS:
        precision, scale = DECIMALS[type_]
        return (value * 10**scale).denominator == 1 and abs(value) < 10 ** (precision - scale)
    if type_ in FLOATS:
        code = f"<{FLOATS[type_]}"
        try:
            return struct.unpack(code, struct.pack(code, float(value)))[0] == value
        except OverflowError:
            return False
    return False


def check(stored, incoming):
    is_lossless = all(has(stored, value) for value in EXTREMES[incoming])
    if judge(stored=stored, incoming=incoming) in (SAME, SAFE):
        assert is_lossless, (stored, incoming)
    elif not (stored in FLOATS and incoming in DECIMALS):  # There the values are always measured.
        assert not is_lossless, (stored, incoming)


def test_safe_means_lossless_for_every_pair_with_a_plain_type():
    for plain in PLAIN:
        for other in EXTREMES:
            check(plain, other)
            check(other, plain)


types = st.sampled_from(PLAIN) | st.sampled_from(list(DECIMALS))
quick = settings(max_examples=200, deadline=None, derandomize=True, database=None)


@quick
@given(types, types)
def test_safe_means_lossless(stored, incoming):
    check(stored, incoming)


@quick
@given(types, types)
def test_no_two_types_hold_each_other(one, other):
    assert (holds(one, other) and holds(other, one)) == (one == other)


@quick
@given(st.lists(types, min_size=1, max_size=4))
def test_the_common_type_has_every_value(listed):
    common = common_type(listed)
    assert all(has(common, value) for each in listed for value in EXTREMES[each])


@quick
@given(types)
def test_a_variant_has_every_value_that_it_is_made_for(incoming):
    variant = variant_for("n", incoming, existing=(), taken=())
    assert all(has(variant.type, value) for value in EXTREMES[incoming])
