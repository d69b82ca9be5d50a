import pytest

from drift.schema.declared import MAX, SqlType, is_reproducible, keeps_values


def decimal(precision, scale):
    return SqlType("decimal", precision=precision, scale=scale)


def varchar(length, collation="Latin1_General_CI_AS"):
    return SqlType("varchar", length, collation=collation)


def nvarchar(length):
    return SqlType("nvarchar", length, collation="Latin1_General_CI_AS")


def datetime2(scale):
    return SqlType("datetime2", scale=scale)


BIT, INT, MONEY, DATE = map(SqlType, ("bit", "int", "money", "date"))

# old, new, keeps the values, converts as we do
CASES = {
    "unchanged": (INT, INT, True, True),
    "a smaller integer raises rather than cuts": (SqlType("bigint"), INT, True, True),
    "any number becomes the bit 1": (INT, BIT, False, True),
    "more scale": (decimal(9, 2), decimal(18, 4), True, True),
    "less scale rounds": (decimal(18, 4), decimal(16, 2), False, True),
    "money has four decimals": (MONEY, decimal(19, 4), True, True),
    "money to cents": (MONEY, decimal(19, 2), False, True),
    "longer text": (varchar(10), varchar(MAX), True, True),
    "shorter text loses spaces": (varchar(20), varchar(10), False, False),
    "text of unknown length": (varchar(None), varchar(10), False, False),
    "to Unicode": (varchar(10), nvarchar(10), True, True),
    "from Unicode": (nvarchar(10), varchar(10), False, False),
    "another code page": (varchar(10), varchar(10, "Greek_CI_AS"), False, False),
    "char pads": (SqlType("char", 5), SqlType("char", 9), False, False),
    "int with room for its sign": (INT, varchar(11), True, True),
    "int may become a star": (INT, varchar(10), False, True),
    "what ALTER makes of a short nvarchar is unsettled": (INT, nvarchar(3), False, True),
    "so is a decimal's spelling": (decimal(9, 2), varchar(50), False, False),
    "and whether the collation changes first": (
        varchar(9, "Greek_CI_AS"),
        nvarchar(9),
        False,
        False,
    ),
    "a date is cut": (DATE, nvarchar(7), False, True),
    "money is spelt with two decimals": (MONEY, varchar(50), False, False),
    "float is spelt with six digits": (SqlType("float"), varchar(50), False, False),
    "datetime gets a month's name": (SqlType("datetime"), varchar(50), False, False),
    "text to a number": (varchar(10), INT, False, False),
    "a finer time": (datetime2(3), datetime2(7), True, True),
    "a coarser time": (datetime2(7), datetime2(3), False, False),
    "datetime's ticks gain digits": (SqlType("datetime"), datetime2(7), False, False),
    "date to midnight": (DATE, datetime2(0), True, True),
    "real to float": (SqlType("real"), SqlType("float"), False, False),
    "float to real": (SqlType("float"), SqlType("real"), False, False),
    "longer bytes": (SqlType("varbinary", 4), SqlType("varbinary", 8), True, True),
    "binary pads": (SqlType("binary", 4), SqlType("binary", 8), False, False),
}


@pytest.mark.parametrize(("old", "new", "keeps", "agrees"), CASES.values(), ids=list(CASES))
def test_an_alter_is_judged_by_whether_it_keeps_values_and_converts_as_we_do(
    old, new, keeps, agrees
):
    assert (keeps_values(old=old, new=new), is_reproducible(old=old, new=new)) == (keeps, agrees)


def test_types_are_written_as_in_ddl():
    types = INT, decimal(9, 2), nvarchar(MAX), varchar(10), datetime2(0)
    assert " ".join(map(str, types)) == "int decimal(9,2) nvarchar(max) varchar(10) datetime2(0)"
