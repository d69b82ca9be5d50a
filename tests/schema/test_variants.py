import pytest

from drift.schema.columns import Field
from drift.schema.variants import common_type, variant_for

CENTS = Field("n__v_decimal", "decimal(38,2)")

# incoming, existing variants, names that are taken, the variant
CASES = {
    "text": ("string", [], [], Field("n__v_text", "string")),
    "any integer": ("smallint", [], [], Field("n__v_bigint", "bigint")),
    "any float": ("float", [], [], Field("n__v_double", "double")),
    "bit": ("boolean", [], [], Field("n__v_bool", "boolean")),
    "time": ("timestamp_ntz", [], [], Field("n__v_timestamp", "timestamp_ntz")),
    "decimal": ("decimal(9,2)", [], [], CENTS),
    "one that has room": ("decimal(18,1)", [CENTS], [CENTS.name], CENTS),
    "one that would round": (
        *("decimal(9,4)", [CENTS], [CENTS.name]),
        Field("n__v_decimal_2", "decimal(38,4)"),
    ),
    "the source has the name": ("string", [], ["n__v_text"], Field("n__v_text_2", "string")),
}


@pytest.mark.parametrize(("incoming", "existing", "taken", "expected"), CASES.values(), ids=CASES)
def test_a_variant_is_named_and_typed_for_its_values(incoming, existing, taken, expected):
    assert variant_for("n", incoming, existing=existing, taken=taken) == expected


def test_text_is_the_last_resort_of_a_fold():
    assert common_type(["int", "bigint"]) == "bigint"
    assert common_type(["bigint", "double"]) == "string"
