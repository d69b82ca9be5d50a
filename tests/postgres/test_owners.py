"""Targets on a server, and with objects, as their owners have set them up."""

from dataclasses import replace
from datetime import UTC, datetime
from uuid import uuid4

import pytest

import drift
from drift.config import Output
from drift.target.formats import open_target
from drift.target.postgres import transfer
from tests.postgres.test_sync import GUID, MIGRATE
from tests.support import postgres as support
from tests.support.story import Lake, Script, Table, fine, new_database, play
from tests.sync.test_hashing import KEY, hashed

pytestmark = pytest.mark.ci
SCRIPTS = {}


@pytest.fixture(scope="module")
def server(postgres):
    """A database with settings that suit us ill, and a publication of all its tables."""
    own = replace(postgres, database=f"owned_{uuid4().hex[:8]}")
    postgres.sql(f"CREATE DATABASE {own.database}")
    own.sql(
        f"ALTER DATABASE {own.database} SET extra_float_digits = 0; "
        f"ALTER DATABASE {own.database} SET DateStyle = 'ISO, DMY'; "
        f"ALTER DATABASE {own.database} SET bytea_output = escape; "
        "CREATE PUBLICATION everything FOR ALL TABLES; "
        "CREATE COLLATION anycase "
        "(provider = icu, locale = 'und-u-ks-level2', deterministic = false)"
    )
    support.running[:] = [own]
    yield own
    support.running[:] = [postgres]
    postgres.sql(f"DROP DATABASE {own.database} WITH (FORCE)")


def case(cases=None, **settings):
    def register(steps):
        for name, arguments in (cases or {"": ()}).items():
            script = Script(lambda t, a=arguments: steps(t, *a), settings, None)
            SCRIPTS[f"{steps.__name__} {name}".strip()] = script

    return register


def ask(t, query):
    return support.running[0].sql(query.replace("{t}", t.path))


def add_notes(t, column, type_, values):
    """A user's table, whose rows go with those of the target that they refer to."""
    t.by_hand(
        f"CREATE TABLE {t.path}_notes ({column} {type_} PRIMARY KEY REFERENCES {{t}} ({column}) "
        f"ON DELETE CASCADE); INSERT INTO {t.path}_notes VALUES {values}"
    )


def add_trigger(t, when, body):
    t.by_hand(
        f"CREATE FUNCTION {t.path}_f() RETURNS trigger LANGUAGE plpgsql AS $$BEGIN {body}; END$$; "
        f"CREATE TRIGGER theirs {when} ON {{t}} FOR EACH ROW EXECUTE FUNCTION {t.path}_f()"
    )


@case(**MIGRATE)
def a_rewrite_keeps_every_digit_of_a_float(t):
    t.create(
        "id int PRIMARY KEY, x float, r real, b varbinary(2), code float",
        "(1, 0.30000000000000004, 16777215, 0x5C00, 12)",
    )
    yield
    t.sql("ALTER TABLE {t} ALTER COLUMN code varchar(9)")
    fine((yield))
    assert t.rows() == [(1, 0.30000000000000004, 16777215.0, b"\\\0", "12")]


@case()
def a_default_fills_a_users_column_and_no_null_of_the_source(t):
    t.create("n int, note varchar(9)", "(1, 'a'), (1, 'a')", tracking=None)
    yield
    t.by_hand("ALTER TABLE {t} ALTER note SET DEFAULT 'none', ADD mine int NOT NULL DEFAULT 7")
    t.sql("UPDATE {t} SET note = NULL")
    fine((yield))
    assert t.rows() == [(1, None, 7), (1, None, 7)]
    t.sql("DELETE {t}", "INSERT {t} VALUES (1, NULL), (2, NULL), (2, NULL)")
    fine((yield))
    assert t.rows() == [(1, None, 7), (2, None, 7), (2, None, 7)]


@case(
    {
        "dropped": ("DROP COLUMN gone",),
        "retyped": ("ALTER COLUMN gone varchar(9)",),
        "added": ("ADD more int NOT NULL DEFAULT 5",),
    },
    drop_extra_columns=True,
    **MIGRATE,
)
def a_schema_change_resets_no_value_in_a_users_column(t, change):
    t.create("n int, gone int", "(1, 0), (2, 0), (3, 0)", tracking=None)
    yield
    t.by_hand("ALTER TABLE {t} ADD mine int DEFAULT 7, REPLICA IDENTITY FULL")
    t.by_hand("UPDATE {t} SET mine = CASE n WHEN 1 THEN 10 WHEN 3 THEN 30 END")
    t.sql(
        "DELETE {t} WHERE n = 3", "INSERT {t} VALUES (1, 0), (4, 0)", f"ALTER TABLE {{t}} {change}"
    )
    fine((yield))
    assert t.rows("n", "mine") == [(1, 7), (1, 10), (2, None), (4, 7)]


@case(**MIGRATE)
def a_rewrite_keeps_a_users_not_null(t):
    t.create("id int PRIMARY KEY, n int, code float", "(1, 1, 12)")
    yield
    ((ours,),) = ask(t, "SELECT conname FROM pg_constraint WHERE conrelid = '{t}'::regclass")
    t.by_hand(f"ALTER TABLE {{t}} DROP CONSTRAINT {ours}, ADD mine serial PRIMARY KEY")
    t.by_hand("ALTER TABLE {t} ALTER id SET NOT NULL, ALTER n SET NOT NULL")
    t.by_hand(f"ALTER TABLE {{t}} ADD CONSTRAINT {ours} UNIQUE (id)")
    t.sql("ALTER TABLE {t} ALTER COLUMN code varchar(9)")
    fine((yield))
    required = "attrelid = '{t}'::regclass AND attnum > 0 AND attnotnull ORDER BY 1"
    assert ask(t, f"SELECT attname FROM pg_attribute WHERE {required}") == [
        ("id",),
        ("mine",),
        ("n",),
    ]


@case()
def a_cascade_follows_only_the_rows_that_the_source_has_deleted(t):
    t.create("code int, n int", "(1, 1), (2, 2), (3, 3)", tracking=None)
    yield
    t.by_hand("ALTER TABLE {t} ADD UNIQUE (code)")
    add_notes(t, "code", "int", "(1), (2), (3)")
    t.sql("UPDATE {t} SET n = 20 WHERE code = 2", "DELETE {t} WHERE code = 3")
    fine((yield))
    assert t.rows() == [(1, 1), (2, 20)]
    t.sql("ALTER TABLE {t} ADD more int NOT NULL DEFAULT 5")
    fine((yield))
    assert t.rows() == [(1, 1, 5), (2, 20, 5)]
    assert ask(t, "SELECT code FROM {t}_notes ORDER BY 1") == [(1,), (2,)]


@case()
def a_cascade_on_a_users_own_key_survives_a_new_column(t):
    t.create("n int", "(1), (2)", tracking=None)
    yield
    t.by_hand("ALTER TABLE {t} ADD mine serial PRIMARY KEY")
    add_notes(t, "mine", "int", "(1), (2)")
    t.sql("ALTER TABLE {t} ADD more int NOT NULL DEFAULT 5")
    fine((yield))
    noted = ask(t, "SELECT n, more FROM {t} JOIN {t}_notes USING (mine) ORDER BY 1")
    assert noted == [(1, 5), (2, 5)]


@case(hash_key=KEY)
def hashing_a_column_deletes_no_row_that_refers_to_it(t):
    t.create("id int PRIMARY KEY, mail varchar(9)", "(1, 'a')")
    yield
    t.by_hand("ALTER TABLE {t} ADD UNIQUE (mail)")
    add_notes(t, "mail", "text", "('a')")
    t.settings["hash_columns"] = "mail"
    assert "cannot truncate a table referenced in a foreign key" in (yield).error
    assert ask(t, "SELECT mail FROM {t}_notes") == [("a",)]
    t.by_hand(f"DROP TABLE {t.path}_notes")
    fine((yield))
    assert t.rows() == [(1, hashed("a"))]


@case(cases={"delete": ("CASCADE",), "null": ("SET NULL",)})
def a_foreign_key_changes_no_row_that_has_another_parent_by_now(t, action):
    t.create("id int PRIMARY KEY, boss int", "(1, NULL), (2, NULL), (5, 1), (9, 5)")
    yield
    boss = "ADD CONSTRAINT boss FOREIGN KEY (boss) REFERENCES {t}"
    t.by_hand(f"ALTER TABLE {{t}} {boss} ON DELETE {action}")
    t.sql("UPDATE {t} SET boss = 2 WHERE id = 5", "DELETE {t} WHERE id = 1")
    assert "would change further rows of a target" in (yield).error
    assert t.rows() == [(1, None), (2, None), (5, 1), (9, 5)]
    t.by_hand(f"ALTER TABLE {{t}} DROP CONSTRAINT boss, {boss} DEFERRABLE")
    fine((yield))
    assert t.rows() == [(2, None), (5, 2), (9, 5)]


SHOUTS, KEYED = "NEW.s = upper(NEW.s); RETURN NEW", "id int PRIMARY KEY, s text"
ADDS, UPDATES, DELETES = "INSERT {t} VALUES (2, 'b')", "UPDATE {t} SET s = 'b'", "DELETE {t}"


@case(
    cases={
        "update": (KEYED, {}, "BEFORE UPDATE", SHOUTS, UPDATES),
        "no key": ("id int, s text", {}, "BEFORE INSERT", SHOUTS, UPDATES),
        "log": (KEYED, {"write": "append"}, "BEFORE INSERT", SHOUTS, ADDS),
        "ended version": (KEYED, {"write": "history"}, "BEFORE UPDATE", SHOUTS, UPDATES),
        "skipped delete": (KEYED, {}, "BEFORE DELETE", "RETURN NULL", DELETES),
        "skipped mark": (KEYED, {"on_delete": "mark"}, "BEFORE UPDATE", "RETURN NULL", DELETES),
        "afterwards": (KEYED, {}, "AFTER INSERT", "UPDATE {t} SET s = 'B'; RETURN NULL", ADDS),
    }
)
def a_trigger_that_changes_a_write_stops_the_table(t, columns, settings, when, body, change):
    t.settings |= settings
    tracking = "change_tracking" if columns == KEYED else None
    t.create(columns.replace("text", "varchar(9)"), "(1, 'a')", tracking=tracking)
    yield
    add_trigger(t, when, body)
    t.sql(change)
    assert "the trigger theirs changes or skips what lakedrift writes" in (yield).error
    assert t.rows("id", "s") == [(1, "a")]
    t.by_hand("ALTER TABLE {t} DISABLE TRIGGER theirs")
    fine((yield))


@case(cases={mode: (mode,) for mode in ("merge", "history", "append")})
def a_trigger_may_fill_a_users_own_column(t, mode):
    t.settings["write"] = mode
    t.create("id int PRIMARY KEY, s varchar(9)", "(1, 'a'), (2, 'b')")
    yield
    t.by_hand("ALTER TABLE {t} ADD loud text")
    add_trigger(t, "BEFORE INSERT OR UPDATE", "NEW.loud = upper(NEW.s); RETURN NEW")
    t.sql("UPDATE {t} SET s = 'c' WHERE id = 1", "DELETE {t} WHERE id = 2")
    fine((yield))
    assert (1, "c", "C") in t.rows("id", "s", "loud")


@case()
def an_update_cascades_into_no_row_of_a_target(t):
    t.create("id int PRIMARY KEY, code int, boss int", "(1, 10, NULL), (2, 20, 10)")
    yield
    boss = "FOREIGN KEY (boss) REFERENCES {t} (code) ON UPDATE CASCADE"
    t.by_hand(f"ALTER TABLE {{t}} ADD UNIQUE (code), ADD CONSTRAINT boss {boss}")
    t.sql("UPDATE {t} SET code = 11 WHERE id = 1")
    assert "would change further rows of a target" in (yield).error
    t.by_hand("ALTER TABLE {t} DROP CONSTRAINT boss")
    fine((yield))
    assert t.rows() == [(1, 11, None), (2, 20, 10)]


@case(
    cases={
        "no key": ("", "INSERT {t} VALUES (2, 'b', 3)", {}, [(1, None), (2, "B")]),
        "retyped": ("PRIMARY KEY", "ALTER TABLE {t} ALTER COLUMN x varchar(9)", {}, [(1, "A")]),
        "hashed": ("PRIMARY KEY", "SELECT 1", {"hash_columns": "x"}, [(1, "A")]),
    },
    hash_key=KEY,
    **MIGRATE,
)
def a_trigger_may_fill_a_users_own_column_in_a_rewrite(t, key, change, settings, expected):
    tracking = "change_tracking" if key else None
    t.create(f"id int {key}, s varchar(9), x float", "(1, 'a', 12)", tracking=tracking)
    yield
    t.by_hand("ALTER TABLE {t} ADD loud text")
    add_trigger(t, "BEFORE INSERT OR UPDATE", "NEW.loud = upper(NEW.s); RETURN NEW")
    t.sql(change)
    t.settings |= settings
    fine((yield))
    assert t.rows("id", "loud") == expected


@case(cases={state: (state,) for state in ("23514", "42501", "0A000", "54000", "55000")})
def a_triggers_message_stays_out_of_the_error(t, state):
    t.create("id int PRIMARY KEY, s varchar(9)", "(1, 'a')")
    yield
    raises = f"RAISE 'bad %', NEW.s USING ERRCODE = '{state}', DETAIL = NEW.s"
    add_trigger(t, "BEFORE INSERT", raises)
    t.sql("INSERT {t} VALUES (2, 'secret')")
    error = (yield).error
    assert f"error {state} in a function or a trigger" in error and "secret" not in error
    t.by_hand("DROP TRIGGER theirs ON {t}")
    fine((yield))


@case(
    cases={"key": ("PRIMARY KEY", "change_tracking"), "no key": ("", None)},
    type_overrides={"at": "time"},
)
def a_time_follows_the_digits_of_its_source(t, key, tracking):
    t.create(f"id int {key}, at time(3)", "(1, '10:00:00.12'), (2, '10:00:10')", tracking=tracking)
    yield
    t.sql("ALTER TABLE {t} ALTER COLUMN at time(7)", "INSERT {t} VALUES (3, '10:00:20.000001')")
    fine((yield))
    stored = "SELECT at::text FROM {t} ORDER BY id"
    assert ask(t, stored) == [("10:00:00.12",), ("10:00:10",), ("10:00:20.000001",)]
    t.sql("ALTER TABLE {t} ALTER COLUMN at time(0)")
    fine((yield))
    assert ask(t, stored) == [("10:00:00",), ("10:00:10",), ("10:00:20",)]


@case(on_delete="mark")
def a_uuid_becomes_text_in_a_table_with_no_key(t):
    t.create("n int, code uniqueidentifier", f"(1, '{GUID}')", tracking=None)
    yield
    t.sql("ALTER TABLE {t} ALTER COLUMN code varchar(40)", "INSERT {t} VALUES (2, 'none')")
    fine((yield))
    assert t.rows() == [(1, GUID, None), (2, "none", None)]


@case()
def a_change_of_case_is_written_under_a_collation_that_ignores_it(t):
    t.create("id int PRIMARY KEY, s varchar(9)", "(1, 'ann')")
    yield
    t.by_hand("ALTER TABLE {t} ALTER s TYPE text COLLATE anycase")
    yield
    t.sql("UPDATE {t} SET s = 'Ann'")
    fine((yield))
    assert t.rows() == [(1, "Ann")]


@case()
def two_keys_do_not_become_one_under_a_collation_that_ignores_case(t):
    t.create("id varchar(9) COLLATE Latin1_General_BIN2 PRIMARY KEY, n int", "('a', 1)")
    yield
    t.by_hand("ALTER TABLE {t} ALTER id TYPE text COLLATE anycase")
    yield
    t.sql("INSERT {t} VALUES ('A', 2)")
    assert "violates unique constraint" in (yield).error
    assert t.rows() == [("a", 1)]


@case(
    cases={
        "index": ("CREATE UNIQUE INDEX {name} ON {t} (lower(mail)) WHERE id > 0",),
        "constraint": ("ALTER TABLE {t} ADD CONSTRAINT {name} UNIQUE (mail)",),
        "deferrable": ("ALTER TABLE {t} ADD CONSTRAINT {name} UNIQUE (mail) DEFERRABLE",),
    }
)
def a_unique_value_moves_between_rows(t, statement):
    t.create("id int PRIMARY KEY, mail varchar(9)", "(1, 'a'), (2, 'b'), (3, 'c')")
    yield
    name = f"{t.path.split('.')[0]}.u{t.name.lower()}"
    t.by_hand(statement.replace("{name}", f"u{t.name}") + f"; COMMENT ON INDEX {name} IS 'mine'")
    look = (
        f"SELECT pg_get_indexdef('{name}'::regclass), obj_description('{name}'::regclass), "
        f"(SELECT count(*) FROM pg_constraint WHERE conindid = '{name}'::regclass)"
    )
    before = ask(t, look)
    t.sql("UPDATE {t} SET mail = CASE id WHEN 1 THEN 'b' WHEN 2 THEN 'a' ELSE 'd' END")
    t.sql("INSERT {t} VALUES (4, 'c')")
    fine((yield))
    assert (t.rows(), ask(t, look)) == ([(1, "b"), (2, "a"), (3, "d"), (4, "c")], before)
    t.sql("UPDATE {t} SET mail = 'a' WHERE id = 1")
    assert f"u{t.name.lower()}" in (yield).error
    assert (t.rows()[0], ask(t, look)) == ((1, "b"), before)


@case()
def a_published_table_whose_key_has_a_null_takes_deletes(t):
    t.create("id int UNIQUE, n int", "(1, 1), (2, 2)", tracking=None)
    yield
    t.sql("UPDATE {t} SET id = NULL WHERE id = 1", "UPDATE {t} SET n = 3 WHERE id = 2")
    fine((yield))
    assert t.rows() == [(None, 1), (2, 3)]


@case(hash_key=KEY, hash_columns="guid")
def a_column_keeps_its_index_when_it_is_hashed(t):
    t.create(
        "id int PRIMARY KEY, guid uniqueidentifier, other uniqueidentifier, pin int",
        f"(1, '{GUID}', '{GUID}', 12)",
    )
    fine((yield))
    t.by_hand("CREATE INDEX ON {t} (other); CREATE INDEX ON {t} (pin)")
    t.settings["hash_columns"] = ["guid", "other", "pin"]
    fine((yield))
    assert t.rows() == [(1, hashed(GUID), hashed(GUID), hashed("12"))]
    assert ask(t, "SELECT count(*) FROM pg_index WHERE indrelid = '{t}'::regclass") == [(3,)]


@case(type_overrides={"at": "timestamptz"})
def a_datetimeoffset_becomes_its_instant(t):
    t.create(
        "id int PRIMARY KEY, at datetimeoffset",
        "(1, '2024-03-31 02:30 +00:00'), (2, '0001-01-01 00:00 +00:00'), "
        "(3, '2024-03-31 02:30 +02:00'), (4, '9999-12-31 23:59:59.999999 +00:00')",
    )
    fine((yield))
    assert ask(t, "SELECT (at AT TIME ZONE 'UTC')::text FROM {t} ORDER BY id") == [
        ("2024-03-31 02:30:00",),
        ("0001-01-01 00:00:00",),
        ("2024-03-31 00:30:00",),
        ("9999-12-31 23:59:59.999999",),
    ]
    assert t.run(drift.verify).status == "ok"
    t.sql("DELETE {t} WHERE id > 1")
    fine((yield))
    assert t.rows() == [(1, datetime(2024, 3, 31, 2, 30, tzinfo=UTC))]


@case(cases={"at once": (True,), "later": (False,)}, on_rename="follow")
def a_long_name_of_a_column_is_shortened(t, is_first):
    long, start = "я" * 32, "я" * 27
    t.create("id int PRIMARY KEY" + f", [{long}] int" * is_first)
    yield
    t.sql(*[f"ALTER TABLE {{t}} ADD [{long}] int"] * (not is_first))
    t.sql(f"ALTER TABLE {{t}} ADD [{long}2] int", "INSERT {t} VALUES (1, 2, 3)")
    fine((yield))
    assert (list(t.types()), t.rows()) == (
        ["id", f"{start}_b7c6bf80", f"{start}_e2123622"],
        [(1, 2, 3)],
    )
    t.sql(f"EXEC sp_rename N'dbo.{{name}}.{long}', 'short', 'COLUMN'")
    t.sql("UPDATE {t} SET short = 4")
    fine((yield))
    assert t.rows("id", "short", f"{start}_e2123622") == [(1, 4, 3)]


@case(cases={"replace": ("replace", "a\ufffdb"), "remove": ("remove", "ab")}, write="history")
def on_nul_lets_a_history_pass_a_version_with_nul(t, setting, stored):
    t.create("id int PRIMARY KEY, s varchar(9)", "(1, 'first')", tracking="cdc")
    yield
    t.sql("UPDATE {t} SET s = 'a' + CHAR(0) + 'b'")
    assert "Set on_nul to replace or remove" in (yield).error
    t.settings["on_nul"] = setting
    fine((yield))
    assert t.rows("s") == [(stored,), ("first",)]
    assert t.run(drift.verify).status == "ok"


@pytest.fixture(scope="module")
def outcomes(spark, sqlserver, server, tmp_path_factory):
    zone = spark.conf.get("spark.sql.session.timeZone")
    spark.conf.set("spark.sql.session.timeZone", "America/Los_Angeles")
    try:
        return play(Lake(spark, sqlserver, "postgres", str(tmp_path_factory.mktemp("pg"))), SCRIPTS)
    finally:
        spark.conf.set("spark.sql.session.timeZone", zone)


@pytest.mark.parametrize("name", SCRIPTS)
def test_story(outcomes, name):
    if error := outcomes[name]:
        raise error


@pytest.fixture
def write(spark, server, schema, tmp_path):
    login = {k: v for k, v in server.output(schema).items() if k not in ("format", "schema")}

    def write_rows(rows, **settings):
        settings |= {"format": "postgres", "server": login, "state": tmp_path, "primary_key": "id"}
        return drift.write(spark.sql(rows), f"{schema}.t", **settings).tables[0]

    return write_rows


def test_nan_and_infinity_are_keys_like_any_other(spark, server, schema, write):
    fine(write("SELECT double(k) AS id, 1 AS n FROM VALUES 'NaN', 'Infinity' AS t(k)"))
    fine(write("SELECT double('NaN') AS id, 2 AS n"))
    fine(write("SELECT double('Infinity') AS id, 3 AS n, 'x' AS more"))

    stored = server.sql(f"SELECT id::text, n FROM {schema}.t ORDER BY n")
    assert stored == [("NaN", 2), ("Infinity", 3)]
    # Spark derives such a filter by itself from a batch whose key is a constant.
    rows = open_target(spark, Output(**server.output(schema)), f"{schema}.t").read()
    assert [row.n for row in rows.where("id = double('NaN')").collect()] == [2]


def test_a_scratch_table_is_not_published_and_its_loss_is_noticed(
    server, schema, write, monkeypatch
):
    fine(write("SELECT 1 AS id"))
    send, published = transfer._write, []

    def as_after_a_crash(rows, output, scratch):
        send(rows, output, scratch)
        published.extend(
            server.sql(f"SELECT tablename FROM pg_publication_tables WHERE schemaname = '{schema}'")
        )
        server.sql(f"TRUNCATE {scratch.as_string()}")

    monkeypatch.setattr(transfer, "_write", as_after_a_crash)

    with pytest.raises(drift.TablesFailed, match="crashed or failed over"):
        write("SELECT 2 AS id")
    assert sorted(published) == [("_drift_tables",), ("t",)]


def test_a_tenant_with_no_key_keeps_the_rows_that_others_refer_to(server, table):
    t = table("postgres")
    tenants = [Table(t.lake, new_database(t.server, f"{t.database}_{n}"), "T") for n in "ab"]
    for each in tenants:
        each.create("code int, n int", "(1, 1), (2, 2)", tracking=None)
    settings = t.all_settings()
    combined = {"name": f"{t.database}_*", "combine_as": "All", "tables": "T"}
    settings["data_retrieval"]["databases"] = [combined]
    target = drift.sync(settings, spark=t.spark).tables[0].target
    server.sql(
        f"ALTER TABLE {target} ADD UNIQUE (_drift_database, code); "
        f"CREATE TABLE {target}_notes AS SELECT _drift_database, code FROM {target}; "
        f"ALTER TABLE {target}_notes REPLICA IDENTITY FULL, "
        "ADD FOREIGN KEY (_drift_database, code) "
        f"REFERENCES {target} (_drift_database, code) ON DELETE CASCADE"
    )
    server.sql(f"ALTER TABLE {target} ADD mine int NOT NULL DEFAULT 7")
    tenants[0].sql("UPDATE {t} SET n = 10 WHERE code = 1", "DELETE {t} WHERE code = 2")
    tenants[1].sql("INSERT {t} VALUES (3, 3)")

    assert drift.sync(settings, spark=t.spark).ok

    rows = f"SELECT right(_drift_database, 1), code, n FROM {target} JOIN {target}_notes"
    kept = server.sql(f"{rows} USING (_drift_database, code) ORDER BY 1, 2")
    assert kept == [("a", 1, 10), ("b", 1, 1), ("b", 2, 2)]
    assert server.sql(f"SELECT mine FROM {target}") == [(7,)] * 4
