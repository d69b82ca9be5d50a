"""What a table's owners may have attached to it: indexes, triggers, foreign keys, publications."""

from collections.abc import Callable
from typing import TypeVar

from psycopg import errors
from psycopg.sql import SQL, Literal

from drift.target.postgres.keys import PREFIX
from drift.target.postgres.names import TableName
from drift.target.postgres.records import TRIGGER
from drift.target.postgres.server import Connection, alter_table

_T = TypeVar("_T")
# The server writes the statement that drops a unique index, and those that bring it back as it is.
_DROP_AND_RESTORE = """
SELECT CASE WHEN k.oid IS NULL THEN format('DROP INDEX %s', c.oid::regclass)
    ELSE format('ALTER TABLE %s DROP CONSTRAINT %I', t, k.conname) END,
  concat_ws('; ',
    format('SET LOCAL default_tablespace = %L', coalesce(s.spcname, '')),
    pg_get_indexdef(c.oid),
    CASE WHEN k.oid IS NOT NULL THEN format('ALTER TABLE %s ADD CONSTRAINT %I %s USING INDEX %I',
      t, k.conname, CASE k.contype WHEN 'p' THEN 'PRIMARY KEY' ELSE 'UNIQUE' END, c.relname) END,
    CASE WHEN k.oid IS NOT NULL THEN format('COMMENT ON CONSTRAINT %I ON %s IS %L',
      k.conname, t, obj_description(k.oid, 'pg_constraint')) END,
    format('COMMENT ON INDEX %s IS %L', c.oid::regclass, obj_description(c.oid, 'pg_class')),
    CASE WHEN i.indisclustered THEN format('ALTER TABLE %s CLUSTER ON %I', t, c.relname) END,
    CASE WHEN i.indisreplident
      THEN format('ALTER TABLE %s REPLICA IDENTITY USING INDEX %I', t, c.relname) END)
FROM CAST({table} AS regclass) t
JOIN pg_index i ON i.indrelid = t AND i.indimmediate
JOIN pg_class c ON c.oid = i.indexrelid AND c.relname = {index}
LEFT JOIN pg_constraint k ON k.conindid = c.oid AND k.contype IN ('p', 'u')
LEFT JOIN pg_tablespace s ON s.oid = c.reltablespace
"""


def write_rows(db: Connection, table_name: TableName, write: Callable[[], _T]) -> _T:
    """Only the rows that `write` leaves must be unique, and not each step on the way to them.

    PostgreSQL checks a unique index row by row, so two rows cannot swap their values. An index
    that refuses is therefore dropped, and built again afterwards.
    """
    restores = []
    while True:
        _identify_rows(db, table_name)
        try:
            with db.transaction():
                db.execute("SET CONSTRAINTS ALL DEFERRED")
                outcome = write()
                db.execute("SET CONSTRAINTS ALL IMMEDIATE")
            break
        except errors.UniqueViolation as error:
            index = error.diag.constraint_name or ""
            query = SQL(_DROP_AND_RESTORE).format(table=table_name.literal, index=Literal(index))
            if index.startswith(PREFIX) or not (found := db.execute(query).fetchone()):
                raise
            db.execute(found[0])
            restores.append(found[1])
    for statements in restores:
        db.execute(statements)
    return outcome


def _identify_rows(db: Connection, table_name: TableName) -> None:
    """A published table refuses updates and deletes unless it has a replica identity."""
    lacks_one = SQL(
        "SELECT FROM pg_class WHERE oid = {}::regclass AND relreplident <> 'f' "
        "AND pg_get_replica_identity_index(oid) IS NULL AND EXISTS "
        "(SELECT FROM pg_publication_tables WHERE schemaname = {} AND tablename = {})"
    ).format(table_name.literal, Literal(table_name.schema), Literal(table_name.table))
    if db.execute(lacks_one).rowcount:
        alter_table(db, table_name, SQL("REPLICA IDENTITY FULL"))


def triggers(db: Connection, table_name: TableName) -> list[str]:
    """The triggers and rules, other than ours, that can change what is written."""
    query = SQL(
        "SELECT 'the trigger ' || tgname FROM pg_trigger WHERE (tgrelid = {0}::regclass "
        "OR tgrelid IN (SELECT relid FROM pg_partition_tree({0}))) "
        "AND NOT tgisinternal AND tgenabled <> 'D' AND tgname <> {1} UNION "
        "SELECT 'the rule ' || rulename FROM pg_rewrite WHERE ev_class = {0}::regclass "
        "AND ev_enabled <> 'D' ORDER BY 1"
    ).format(table_name.literal, Literal(TRIGGER))
    return [name for (name,) in db.execute(query)]


def referenced_columns(db: Connection, table_name: TableName) -> list[list[str]]:
    """Each set of the table's columns that a foreign key points at."""
    query = SQL(
        "SELECT DISTINCT ARRAY(SELECT attname::text FROM pg_attribute "
        "WHERE attrelid = confrelid AND attnum = ANY (confkey) ORDER BY attnum) "
        "FROM pg_constraint WHERE contype = 'f' AND confrelid = {}::regclass ORDER BY 1"
    ).format(table_name.literal)
    return [names for (names,) in db.execute(query)]


def has_actions(db: Connection, table_name: TableName, *, on_delete: bool) -> bool:
    """Whether a foreign key passes on a delete, or else an update, to the rows that refer to it."""
    query = SQL(
        "SELECT FROM pg_constraint WHERE confrelid = {}::regclass AND {} IN ('c', 'n', 'd')"
    )
    action = SQL("confdeltype" if on_delete else "confupdtype")
    return bool(db.execute(query.format(table_name.literal, action)).rowcount)


def changed_in_targets(db: Connection) -> int:
    """A count that rises with each row of any target that this session updates or deletes."""
    query = SQL(
        "SELECT coalesce(sum(pg_stat_get_xact_tuples_deleted(part) "
        "+ pg_stat_get_xact_tuples_updated(part)), 0) FROM pg_trigger, LATERAL "
        "(SELECT tgrelid UNION SELECT relid FROM pg_partition_tree(tgrelid)) AS parts (part) "
        "WHERE tgname = {}"
    ).format(Literal(TRIGGER))
    return int(db.execute(query).fetchall()[0][0])
