import hmac
import re

import pytest
from pydantic import SecretStr

import drift
from drift.rows.hashes import with_hashes
from drift.schema.columns import Column
from drift.target.locate import related_name
from tests.support import lake
from tests.support.story import Lake, Table, fine, sorted_rows, story

pytestmark = pytest.mark.ci

KEY = "Jefe"
# Test case 2 of RFC 4231.
TEXT = "what do ya want for nothing?"
HASH = "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843"


def hashed(text, key=KEY):
    return hmac.new(key.encode(), text.encode(), "sha256").hexdigest()


@story(
    hash_columns=["*ssn*", "n?"],
    hash_key=KEY,
    cases={"tracked": ("change_tracking",), "cdc": ("cdc",)},
)
def test_equal_values_hash_equally_and_null_stays(t, tracking):
    t.create(
        "id int PRIMARY KEY, ssn nvarchar(40), ssn2 char(30), n1 int, n2 decimal(9,2)",
        f"(1, '{TEXT}', '{TEXT}', 50, 50)",
        tracking=tracking,
    )
    yield
    t.sql("INSERT INTO {t} VALUES (2, N'Åsa', NULL, 0, 0.5)")
    fine((yield))
    assert t.rows() == [
        (1, HASH, HASH, hashed("50"), hashed("50")),
        (2, hashed("Åsa"), None, hashed("0"), hashed("0.5")),
    ]
    fine(t.run(drift.verify))


@story(write="append", read="full", type_overrides={"pay": "string", "at": "timestamp"})
def test_stored_values_get_the_sources_hashes_whatever_an_override_made_of_them(t):
    t.create("pay decimal(9,2), at datetime", "(1.5, '2024-01-02 03:04:05')", tracking=None)
    fine((yield))
    t.settings |= {"type_overrides": {}, "hash_columns": ["pay", "at"], "hash_key": KEY}
    assert (yield).status == "held"
    drift.approve(t.all_settings(), t.full_name, spark=t.spark)
    fine((yield))
    assert t.rows() == [(hashed("1.5"), hashed("2024-01-02 03:04:05"))]


@story(hash_columns="ssn", hash_key=KEY)
def test_a_lone_surrogate_does_not_get_the_hash_of_another_text(t):
    t.create("id int PRIMARY KEY, ssn nvarchar(9)", "(1, N'a' + NCHAR(65533))")
    fine((yield))
    t.sql("INSERT INTO {t} VALUES (2, N'a' + NCHAR(55357))")
    assert "ssn holds a lone surrogate" in (yield).error
    assert t.rows() == [(1, hashed("a\ufffd"))]


@story(hash_columns="ssn", hash_key=KEY)
def test_a_rename_or_a_rebuild_lets_no_clear_value_through(t):
    t.create("id int PRIMARY KEY, ssn varchar(9)", "(1, 'private')")
    yield
    t.rename("ssn", "tax")
    fine((yield))
    assert t.rows("tax") == [(hashed("private"),)]
    t.sql("DROP TABLE {t}")
    t.create("id int PRIMARY KEY, code varchar(9)", "(1, 'private')")
    result = yield
    assert result.status == "held" and "exclude_columns or hash_columns" in result.error
    assert "private" not in str(t.rows())


@story(hash_columns="ssn", hash_key=KEY, write="history", database={"schema_refresh_mode": "never"})
def test_a_swap_of_names_under_a_cached_definition_lets_no_clear_value_through(t):
    t.create("id int PRIMARY KEY, ssn varchar(9), note varchar(9)", "(1, 'private', 'x')")
    yield
    for old, new in ("ssn", "passing"), ("note", "ssn"), ("passing", "note"):
        t.rename(old, new)
    t.sql("INSERT INTO {t} VALUES (2, 'private', 'y')")
    yield
    assert "private" not in str(t.rows())


@story(hash_key=KEY)
def test_a_newly_hashed_column_or_a_new_key_replaces_the_stored_values(t):
    t.create("id int PRIMARY KEY, pin int, n int", "(1, 1234, 1)")
    yield
    t.settings["hash_columns"] = "pin"
    fine((yield))
    assert t.rows("id", "pin", "n") == [(1, hashed("1234"), 1)]
    t.settings["hash_key"] = "another"
    fine((yield))
    assert t.rows("id", "pin", "n") == [(1, hashed("1234", "another"), 1)]
    assert len(t.types()) == 3


@story(hash_key=KEY, cases={"history": ("write", "history"), "marked": ("on_delete", "mark")})
def test_values_that_only_the_lake_has_stop_a_change_of_hashing(t, name, value):
    t.settings |= {name: value, "hash_columns": "pin"}
    t.create("id int PRIMARY KEY, pin int", "(1, 1234)")
    yield
    t.settings["hash_key"] = "another"
    assert "has rows that the source no longer has" in (yield).error


@story(hash_columns="mail", hash_key=KEY, write="history")
def test_a_hashed_text_key_is_read_in_full_and_can_be_erased(t):
    t.create("mail varchar(9) PRIMARY KEY", "('a@b'), ('c@d')")
    assert fine((yield)).read == "full"
    t.sql("DELETE FROM {t} WHERE mail = 'a@b'")
    fine((yield))
    drift.erase(t.all_settings(), t.full_name, {"mail": "a@b"}, spark=t.spark)
    assert t.rows("mail") == [(hashed("c@d"),)]


@pytest.mark.parametrize("key", ["short-secret", "long-secret" * 9])
def test_the_key_is_in_no_plan(spark, key):
    rows = spark.sql("SELECT 'x' AS a")
    found = with_hashes(rows, [Column("a", "string", hashed="yes")], SecretStr(key))
    assert found.collect()[0][0] == hashed("x", key)
    plan = found._jdf.queryExecution().toString()
    assert "secret" not in plan and not re.search("0x[0-9A-F]{8}", plan)


def test_the_key_may_be_a_reference_and_is_masked(table, monkeypatch):
    monkeypatch.setenv("HASH_KEY", "s3cret")
    settings = drift.load_settings(
        table(hash_columns="a", hash_key="${env:HASH_KEY}").all_settings()
    )
    assert "s3cret" not in repr(settings) + settings.redact("it is s3cret")
    with pytest.raises(drift.SettingsError, match="needs a hash_key"):
        drift.load_settings(table(hash_columns="a").all_settings())


def test_a_dataframe_is_hashed_too_and_so_is_what_waited_in_the_quarantine(
    spark, sqlserver, tmp_path
):
    path, hashing = str(tmp_path / "t"), {"hash_columns": "ssn", "hash_key": KEY}

    def write(columns, **settings):
        rows = spark.sql(f"SELECT {columns}")
        drift.write(rows, path, format="iceberg", primary_key="id", **settings)

    write("1 AS id")
    write(f"1 AS id, '{TEXT}' AS ssn", schema_contract="discard_row")
    with pytest.raises(drift.TablesFailed, match="clear values of ssn in the quarantine"):
        write("2 AS id, 'x' AS ssn", **hashing)
    drift.approve(
        Table(Lake(spark, sqlserver, "iceberg", str(tmp_path)), "d", "t").all_settings(), path
    )
    write(f"2 AS id, '{TEXT}' AS ssn", replay=True, **hashing)
    assert TEXT not in str(lake.read_rows("iceberg", related_name(path, "quarantine")))
    assert sorted_rows(lake.read_rows("iceberg", path)) == [(1, HASH), (2, HASH)]
