"""Which spellings of a key are one key. Each case has groups: equal within, different between."""

from drift.rows.keys import Key
from drift.schema.columns import Column
from drift.schema.declared import SqlType
from drift.spark.sql import literal

WIDE_A, HALF_GA, ACUTE = "\uff41", "\uff76\uff9e", "\u0301"
CASES = {
    "datetimeoffset": [
        [
            "2024-03-10 12:00:00 +02:00",
            "2024-03-10 10:00:00.000 +00:00",
            "2024-03-09 23:30:00.0 -10:30",
        ],
        ["2024-03-10 12:00:00 +00:00"],
        ["2024-03-10 10:00:00.0000001 +00:00"],
        ["2024-03-10 10:00:00.1000000 +00:00", "2024-03-10 11:00:00.1 +01:00"],
        ["0001-01-01 00:00:00 -14:00", "0001-01-01 14:00:00 +00:00"],
    ],
    "varbinary": [["0x", "0x00"], ["0x01", "0x010000"], ["0x10", "0x1000"], ["0x0001"]],
    "decimal": [["1.50", "1.5000"], ["10", "10.00"], ["1.00"], ["100"], ["-1.5"], ["0.00"]],
    "float": [["0.0", "-0.0"], ["1.0E10"], ["1.0E100"], ["-0.01"], ["0.01"]],
    "time": [["10:00:00", "10:00:00.000"], ["10:00:00.0000001"], ["10:00:10"]],
    "datetime": [["2024-01-01 10:00:00", "2024-01-01 10:00:00.000"], ["2024-01-01 10:00:00.100"]],
    "sql_variant": [
        ["int:1", "bit:1", "money:1.0000", "numeric:1.0"],
        ["float:1.0000000000000000e+000", "real:1.0000000000000000e+000"],
        ["varchar:1", "nchar:1  "],
        ["varchar:a:b", "nvarchar:A:B"],
        ["date:2024-01-02", "datetime:2024-01-02 00:00:00.000"],
        ["datetime2:2024-01-02 01:00:00.0", "datetimeoffset:2024-01-02 03:00:00.0 +02:00"],
        ["binary:0x0100", "varbinary:0x01"],
        ["uniqueidentifier:6F9619FF-8B86-D011-B42D-00C04FC964FF"],
    ],
    "nvarchar SQL_Latin1_General_CP1_CI_AS": [
        ["a", "A ", WIDE_A, "a\u3000"],
        [" a"],
        ["a\t"],
        ["é", f"E{ACUTE}"],
        ["e"],
        [f"q{ACUTE}"],
        ["が", "ガ", HALF_GA],
        ["か"],
        ["Straße", "STRASSE"],
        ["ΦΩΣ", "φως", "φωσ"],
    ],
    "varchar SQL_Latin1_General_CP1_CI_AS": [["ß"], ["ss", "SS "]],
    "nvarchar Latin1_General_CS_AS_KS_WS": [["a", "a "], ["A"], [WIDE_A], ["が"], ["ガ"]],
    "nvarchar Latin1_General_CI_AI": [["e", "É", f"e{ACUTE}"], ["f"]],
    "nvarchar Latin1_General_BIN2": [["a", "a "], ["A"], [WIDE_A], ["é"], [f"e{ACUTE}"]],
}


def test_keys_are_equal_as_sql_server_compares_them(spark):
    found, expected = {}, {}
    for case, groups in CASES.items():
        name, _, collation = case.partition(" ")
        key = Key.of([Column("k", "string", SqlType(name, collation=collation or None))])
        values = ", ".join(f"({literal(text)})" for group in groups for text in group)
        alike = {}
        for text, folded in spark.sql(
            f"SELECT k, {key.parts()[0]} FROM VALUES {values} AS t(k)"
        ).collect():
            alike.setdefault(folded, []).append(text)
        found[case], expected[case] = list(alike.values()), groups
    assert found == expected
