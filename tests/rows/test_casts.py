"""Every checked cast against a plain Python model: it is exact if and only if nothing is lost."""

import math
import re
import struct
from datetime import UTC, date, datetime, time
from decimal import Context, Decimal
from fractions import Fraction

import pyarrow as pa
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from drift.rows.casts import align, convert, measure
from drift.schema.plan import Cast, Fit
from drift.spark.confs import temporary_conf

BITS = {"tinyint": 8, "smallint": 16, "int": 32, "bigint": 64}
DECIMALS = {f"decimal({p},{s})": (p, s) for p, s in [(9, 2), (20, 10), (38, 0), (38, 38)]}
FLOATS = {"float": 32, "double": 64}
NUMBERS = {"boolean", *BITS, *DECIMALS, *FLOATS}
ARROW = {
    "boolean": pa.bool_(),
    **{name: getattr(pa, f"int{bits}")() for name, bits in BITS.items()},
    **{name: pa.decimal128(*parts) for name, parts in DECIMALS.items()},
    **{name: getattr(pa, f"float{bits}")() for name, bits in FLOATS.items()},
    "date": pa.date32(),
    "timestamp_ntz": pa.timestamp("us"),
    "timestamp": pa.timestamp("us", tz="UTC"),
    "binary": pa.binary(),
    "string": pa.string(),
}
EDGES = [
    sign * (base + step)
    for sign in (1, -1)
    for base in (0, 2**7, 2**15, 2**24, 2**31, 2**53, 2**63, 10**7, 10**10, 10**38)
    for step in (-1, 0, 1, Fraction(1, 2), Fraction(1, 10), Fraction(1, 1000))
]
TEXTS = [
    *(
        "",
        " ",
        " 007",
        "+7",
        "7.",
        ".5",
        "12.50",
        "-0",
        "-0.00",
        "1e3",
        "1E-2",
        "1,000",
        "7d",
        "7f",
    ),
    *("0x1F", "0x1f", "0x1", "0x", "NaN", "Infinity", "١٢", "7\n", "\t7", "1e400", "1e-400", "."),
    *("0.1", "0.10000000149011612", "16777217", "9007199254740993", "0." + "0" * 40 + "1"),
    *("true", "FALSE", "yes", "n", "2", "maybe", "2024", "2024-3-1", "2024-02-30", "today"),
    *("2024-03-10", "2024-03-10 00:00:00", "2024-03-10T02:30", "2024-03-10 02:30:00.1234567"),
    *("2024-03-10 02:30:00.1234560", "2024-03-10 23:59:60", "2024-03-10 24:00", "1582-10-10"),
    *("2024-03-10 02:30Z", "2024-03-10 02:30:00 +05:30", "2024-03-10 02:30 EST", "2024-03-10 x"),
]
WORDS = {True: ("1", "t", "true", "y", "yes"), False: ("0", "f", "false", "n", "no")}
DIGITS = r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)"
MOMENT = r"[0-9]{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d(\.\d{1,6}0*)?)?( ?(Z|[+-]\d\d:\d\d))?)?"
LOST = object()


def nearest_float(number, type_):
    try:
        return (
            struct.unpack("f", struct.pack("f", number))[0] if type_ == "float" else float(number)
        )
    except OverflowError:
        return math.inf


def as_number(number, type_):
    """The type's value that equals `number`, a Fraction."""
    if type_ in FLOATS:
        value = nearest_float(number, type_) if abs(number) < 10**308 else math.inf
    elif type_ in DECIMALS:
        precision, scale = DECIMALS[type_]
        units = int(number * 10**scale)
        value = Decimal(units).scaleb(-scale, Context(99)) if abs(units) < 10**precision else None
    elif type_ in BITS:
        value = (
            int(number) if -(2 ** (BITS[type_] - 1)) <= number < 2 ** (BITS[type_] - 1) else None
        )
    else:
        value = bool(number)
    return value if value == number else LOST


def parsed(text, type_):
    """What the text means, however it is spelled."""
    text = text.strip(" ")
    if type_ == "boolean":
        return next((value for value, words in WORDS.items() if text.lower() in words), LOST)
    if type_ in NUMBERS:
        if not text:
            return None
        is_number = re.fullmatch(DIGITS + "([eE][+-]?[0-9]{1,3})?" * (type_ in FLOATS), text)
        return as_number(Fraction(Decimal(text)), type_) if is_number else LOST
    if type_ == "binary":
        return bytes.fromhex(text[2:]) if re.fullmatch("0x([0-9a-fA-F]{2})*", text) else LOST
    try:
        moment = datetime.fromisoformat(re.sub(" (?=[+Z-])", "", re.fullmatch(MOMENT, text)[0]))
    except (TypeError, ValueError):
        return LOST
    return expected(moment, "timestamp" if moment.tzinfo else "timestamp_ntz", type_)


def expected(value, source, target):
    if value is None or source == target:
        return value
    if source == "string":
        return parsed(value, target)
    if {source, target} <= NUMBERS:
        if not math.isfinite(value):
            return value if target in FLOATS else LOST
        return as_number(Fraction(value), target)
    if (source, target) == ("date", "timestamp_ntz"):
        return datetime.combine(value, time())
    if (source, target) == ("timestamp_ntz", "date") and value.time() == time():
        return value.date()
    return LOST


def is_equal(left, right):
    return left == right or (left != left and right != right)


def is_round_trip(value, source, got, target):
    """0.1 has no binary form, yet the float that is written 0.1 has lost nothing of it."""
    if source in FLOATS:
        return nearest_float(got, source) == value
    if source == "string":
        return nearest_float(Decimal(value), target) == got and len(value.strip(" +-0.")) < 25
    return round(Fraction(got), DECIMALS[source][1]) == Fraction(value) or (
        Decimal(repr(got)) == value or float(value) == got
    )


def strategy(type_):
    if type_ in BITS:
        return st.integers(-(2 ** (BITS[type_] - 1)), 2 ** (BITS[type_] - 1) - 1)
    if type_ in DECIMALS:
        precision, scale = DECIMALS[type_]
        units = st.integers(1 - 10**precision, 10**precision - 1)
        return units.map(lambda each: Decimal(each).scaleb(-scale, Context(99)))
    if type_ in FLOATS:
        return st.floats(width=FLOATS[type_])
    if type_ == "string":
        typed = (strategy(each).map(str) for each in ARROW if each not in ("string", "binary"))
        return st.one_of(st.text("0123456789+-.eE x:", max_size=8), st.text(max_size=3), *typed)
    midnights = st.dates().map(lambda day: datetime.combine(day, time()))
    return {
        "boolean": st.booleans(),
        "date": st.dates(),
        "timestamp_ntz": st.datetimes() | midnights,
        "timestamp": st.datetimes(timezones=st.just(UTC)),
        "binary": st.binary(max_size=4),
    }[type_]


def samples(type_):
    found = [None]
    if type_ in FLOATS:
        found += [nearest_float(edge, type_) for edge in EDGES] + [math.nan, math.inf, -0.0]
    elif type_ in NUMBERS:
        found += [value for edge in EDGES if (value := as_number(edge, type_)) is not LOST]
    elif type_ == "string":
        found += [*TEXTS, *(str(edge) for edge in EDGES if isinstance(edge, int))]
    elif type_ == "date":
        found += [date.min, date(1582, 10, 10), date.max]

    @settings(max_examples=200, derandomize=True, phases=[Phase.generate], database=None)
    @given(strategy(type_))
    def collect(value):
        found.append(value)

    collect()
    return found


def frame(spark, type_, values):
    return spark.createDataFrame(pa.table({"v": pa.array(values, ARROW[type_])}), f"v {type_}")


def evaluate(rows, conversions):
    """For each conversion, a (value, is exact) for each row."""
    columns = [sql for each in conversions for sql in (each.value, each.exact)]
    table = rows.selectExpr(*(f"{sql} AS c{i}" for i, sql in enumerate(columns))).toArrow()
    lists = [column.to_pylist() for column in table.columns]
    return [list(zip(*lists[i : i + 2], strict=True)) for i in range(0, len(lists), 2)]


@pytest.fixture(
    params=["true", pytest.param("false", marks=pytest.mark.slow)],
    ids={"true": "ansi", "false": "legacy"}.get,
)
def session(request, spark):
    with temporary_conf(spark, {"spark.sql.ansi.enabled": request.param}):
        yield spark


@pytest.mark.parametrize("source", ARROW)
def test_a_cast_is_exact_when_the_value_survives(session, source):
    values, targets = samples(source), [type_ for type_ in ARROW if type_ != "string"]
    casts = [convert("v", source=source, target=target, lenient=True) for target in targets]
    wrong = []
    for target, outcomes in zip(
        targets, evaluate(frame(session, source, values), casts), strict=True
    ):
        spellings = {source, target} - {*FLOATS}
        is_mixed = len(spellings) == 1 and source != target and spellings <= {"string", *DECIMALS}
        is_mixed &= bool({source, target} & {*FLOATS})
        for value, (got, is_exact) in zip(values, outcomes, strict=True):
            want = expected(value, source, target)
            if is_exact is True:
                is_right = is_equal(got, want) or (
                    is_mixed and is_round_trip(value, source, got, target)
                )
            else:
                # Between binary and decimal, many digits may be refused: that loses nothing.
                is_long = is_mixed and want is not LOST and len(str(Decimal(value)).strip("0.")) > 7
                is_right = is_exact is False and (want is LOST or is_long)
            if not is_right:
                wrong.append(f"{value!r} as {target}: {got!r}, exact={is_exact}")
    assert wrong == []


@pytest.mark.parametrize("source", [type_ for type_ in ARROW if type_ != "string"])
def test_text_holds_every_value_and_gives_it_back(session, source):
    values = samples(source)
    text = convert("v", source=source, target="string")
    back = convert(text.value, source="string", target=source)
    texts, returned = evaluate(frame(session, source, values), [text, back])
    for value, (spelt, is_held), (got, is_exact) in zip(values, texts, returned, strict=True):
        assert is_held
        if source in FLOATS and value is not None:
            assert is_equal(nearest_float(float(spelt), source), value)
            assert is_exact == math.isfinite(value)
        else:
            assert (spelt and parsed(spelt, source), is_exact) == (value, True)
        assert not is_exact or is_equal(got, value)


# Per type, a text in the lake's own spelling, and others of the same value.
SPELLINGS = {
    "int": ("7", "007", "+7", " 7", "7.0"),
    "decimal(9,2)": ("12.50", "12.5", "012.50"),
    "boolean": ("1", "true", "yes"),
    "date": ("2024-03-10", "2024-03-10 00:00:00"),
    "binary": ("0x1F", "0x1f"),
}


@pytest.mark.parametrize("target", SPELLINGS)
def test_only_leniency_accepts_another_spelling(session, target):
    own, *others = SPELLINGS[target]
    casts = [convert("v", source="string", target=target, lenient=each) for each in (False, True)]
    strict, lenient = evaluate(frame(session, "string", [own, *others]), casts)
    assert [is_exact for _, is_exact in strict] == [True] + [False] * len(others)
    assert lenient == [(parsed(own, target), True)] * (1 + len(others))


def test_without_leniency_text_must_keep_its_spelling(session):
    values, targets = samples("string"), [type_ for type_ in ARROW if type_ != "string"]
    conversions = []
    for target in targets:
        strict = convert("v", source="string", target=target)
        conversions += [strict, convert(strict.value, source=target, target="string")]
    outcomes = evaluate(frame(session, "string", values), conversions)
    for strict, back in zip(outcomes[::2], outcomes[1::2], strict=True):
        assert [exact for _, exact in strict] == [
            text == value for value, (text, _) in zip(values, back, strict=True)
        ]


def test_measuring_counts_live_rows_and_a_deleted_misfit_spares_its_neighbour(spark):
    rows = spark.createDataFrame(
        [("7", "update"), ("007", "update"), ("A7", "update"), (None, "update"), ("07", "delete")],
        "`k.ey` string, _drift_op string",
    )
    assert measure(rows, {"k.ey": ("string", "int")}) == {"k.ey": Fit(3, 2, 1)}
    aligned = align(rows, [Cast("k.ey", "string", "int")], key=["k.ey"])
    assert [row[0] for row in aligned.collect()] == [7, None, None, None]
