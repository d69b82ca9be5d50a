"""Spark SQL that gives one value to all the spellings of a key which SQL Server holds equal.

It goes into the condition of a MERGE, where Spark 4 fails on nullif.
"""

import unicodedata
from collections.abc import Collection, Sequence
from functools import cache

from drift.schema.columns import Column
from drift.schema.declared import DATE_AND_TIME, DECIMALS, INTEGERS, MONEY
from drift.spark.sql import literal

_BINARY = frozenset({"binary", "varbinary"})
_FLOATS = frozenset({"real", "float"})
_WITH_POINT = DECIMALS | MONEY | _FLOATS | DATE_AND_TIME | {"time"}
_WITH_ONE_FORM = INTEGERS | DECIMALS | MONEY | {"bit", "date", "uniqueidentifier"}
_LETTERS = (*range(0xC0, 0x250), *range(0x386, 0x3CF), *range(0x1E00, 0x1F00))
_DECOMPOSED = {
    chr(code): parts
    for code in (*_LETTERS, *range(0x400, 0x460), *range(0x3041, 0x30FF))
    if len(parts := unicodedata.normalize("NFD", chr(code))) > 1
}
_UNACCENTED = {chr(c): _DECOMPOSED[chr(c)][0] for c in _LETTERS if chr(c) in _DECOMPOSED}
# A sql_variant does not say which collation its text has, so it is taken to have the usual one.
_VARIANT_COLLATION = "Latin1_General_CI_AS"


def has_one_form(key: Sequence[Column]) -> bool:
    """Whether SQL Server has one way to write each key, and two keys stay two in the lake.

    Change Tracking then reports a key once. It may report a text once for each spelling.
    """
    return bool(key) and all(c.declared and c.declared.name in _WITH_ONE_FORM for c in key)


def has_plain_alphabet(flags: Collection[str]) -> bool:
    """Elsewhere some accented letters are letters of their own, as å is in Swedish."""
    return bool({"LATIN1", "FRENCH"} & set(flags)) and not any(f.startswith("CP125") for f in flags)


def fold_text(value: str, collation: str, *, is_unicode: bool = True) -> str:
    flags = tuple(collation.upper().split("_"))
    # A SQL collation compares a varchar byte by byte, and a binary one compares all text so.
    if {"CI", "CS"} & set(flags) and (is_unicode or flags[0] != "SQL"):
        value = f"IF(octet_length({value}) = length({value}), {value}, {_one_form(value, flags)})"
    value = f"rtrim({value})"
    if "CI" in flags:
        if {"TURKISH", "AZERI", "CP1254"} & set(flags):
            value = f"translate({value}, 'Iİ', 'ıi')"
        value = f"lower({value})"
    if "AI" in flags and has_plain_alphabet(flags):
        value = _translated(value, _UNACCENTED)
    return value


def fold_value(value: str, *, declared: str, stored: str) -> str:
    """A value that is no text in SQL Server. Spark itself holds 0.0 and -0.0 equal."""
    if declared in _BINARY and stored in ("binary", "string"):
        return _without_zeros(value if stored == "string" else f"hex({value})")
    if stored != "string":
        return value
    if declared == "datetimeoffset":
        return f"coalesce({_instant(value)}, {value})"
    if declared == "sql_variant":
        return _variant(value)
    return _short(value) if declared in _WITH_POINT else value


def _one_form(value: str, flags: tuple[str, ...]) -> str:
    """Without width, kana type, and the choice between é and an e with a combining accent."""
    forms: dict[str, str] = {}
    if "KS" not in flags:
        forms |= {chr(code): chr(code + 0x60) for code in range(0x3041, 0x3097)}
    if "WS" not in flags:
        others = map(chr, (0x3000, *range(0xFF01, 0xFFA0)))
        forms |= {letter: unicodedata.normalize("NFKC", letter) for letter in others}
    if "CI" in flags:  # lower() has two small forms of the sigma.
        forms |= dict.fromkeys("\u03a3\u03c2", "\u03c3")
    value = f"replace({_translated(value, forms)}, 'ß', 'ss')"
    # Spark cannot normalise text, so the pattern looks each pair up in a list that it then removes.
    pairs = _pairs()
    pattern = rf"r'(?s)(?=\x{{FFFF}}).{{{len(pairs)}}}\z|(.\p{{M}})(?=.*\x{{FFFF}}\1(.))'"
    composed = f"regexp_replace(concat({value}, {literal(pairs)}), {pattern}, '$2')"
    return rf"IF({value} RLIKE r'\p{{M}}', {composed}, {value})"


@cache
def _pairs() -> str:
    return "".join(f"\uffff{parts}{one}" for one, parts in _DECOMPOSED.items() if len(parts) == 2)


def _translated(value: str, letters: dict[str, str]) -> str:
    return f"translate({value}, {literal(''.join(letters))}, {literal(''.join(letters.values()))})"


def _without_zeros(digits: str) -> str:
    """SQL Server pads the shorter of two binaries with zero bytes."""
    return f"trim(TRAILING '0' FROM {digits})"


def _short(text: str) -> str:
    """A number or a time without the zeros that its scale adds, and zero without a sign."""
    return rf"regexp_replace({text}, r'^-(?=0\.0*$)|\.0*$|(\.\d*[1-9])0+$', '$1')"


def _instant(text: str) -> str:
    """A date with any time and offset, as seconds in UTC and their fraction; or NULL."""
    clock = f"left(concat({text}, ' 00:00:00'), 19)"
    zone = rf"IF({text} RLIKE r' [+-]\d\d:\d\d$', right({text}, 6), 'Z')"
    fraction = rf"regexp_extract({text}, r'\.(\d*[1-9])')"
    return f"concat(unix_seconds(try_cast({clock} || {zone} AS timestamp)), '.', {fraction})"


def _variant(value: str) -> str:
    """Values of one family of types are compared by what they mean: an int 1 is a money 1.00."""
    text = f"substring({value}, instr({value}, ':') + 1)"
    families = (
        (INTEGERS | DECIMALS | MONEY | {"bit"}, _short(text)),
        (_FLOATS, _short(f"CAST(try_cast({text} AS double) AS string)")),
        (DATE_AND_TIME | {"date", "datetimeoffset"}, _instant(text)),
        ({"time"}, _short(text)),
        ({"char", "varchar", "nchar", "nvarchar"}, fold_text(text, _VARIANT_COLLATION)),
        (_BINARY, _without_zeros(text)),
    )
    cases = " ".join(
        f"WHEN substring_index({value}, ':', 1) IN ({', '.join(map(literal, sorted(bases)))}) "
        f"THEN concat('{number}:', {folded})"
        for number, (bases, folded) in enumerate(families)
    )
    return f"coalesce(CASE {cases} END, {value})"
