"""Databases, schemas, logins, permissions, and dropping or renaming tables."""

from dataclasses import replace

from drift.sandbox.engine import capturing
from drift.sandbox.engine.definitions import altering, existing, names_in_use
from drift.sandbox.engine.relations import computed_from
from drift.sandbox.engine.session import Session
from drift.sandbox.errors import SqlError, unsupported
from drift.sandbox.sql import statements as t
from drift.sandbox.sql.tokens import split_name
from drift.sandbox.store.databases import ROLES, Alias, Securable, User
from drift.sandbox.store.tables import Blocked, Table
from drift.sandbox.values.collations import DEFAULT, collation


def create_database(statement: t.CreateDatabase, session: Session) -> None:
    session.instance.create_database(statement.name, collation(statement.collation or DEFAULT).name)


def alter_database(statement: t.AlterDatabase, session: Session) -> None:
    database = session.open(statement.name or session.database_name)
    session.wait_for(database)
    if statement.option == "ALLOW_SNAPSHOT_ISOLATION":
        database.snapshots_allowed = bool(statement.on)
    elif statement.option == "READ_COMMITTED_SNAPSHOT":
        database.reads_versions = bool(statement.on)
    elif statement.option == "CHANGE_TRACKING":
        if bool(statement.on) == database.tracked:
            raise SqlError(5088 if database.tracked else 5089, database.name)
        if statement.on is False and any(table.tracking for table in database.tables.values()):
            raise SqlError(22115, database.name)
        database.tracked = statement.on is not False
        database.retention = statement.retention or database.retention
        if statement.auto_cleanup is not None:
            database.auto_cleanup = statement.auto_cleanup


def drop_database(statement: t.DropDatabase, session: Session) -> None:
    database = session.instance.databases.get(statement.name.lower())
    if database is None or database.id <= 4 or database is session.database:
        if database or not statement.if_exists:
            raise SqlError(3701, "database", statement.name)
        return
    for number, transaction in session.instance.transactions.items():
        if database in transaction.work:
            raise Blocked(number)
    del session.instance.databases[statement.name.lower()]


def set_login(statement: t.SetLogin, session: Session) -> None:
    logins, name = session.instance.logins, statement.name.lower()
    if statement.action == "CREATE" and name in logins:
        raise SqlError(15025, statement.name)
    if statement.action != "CREATE" and name not in logins:
        raise SqlError(15151, "login", statement.name)
    logins[name] = statement.password
    if statement.action == "DROP":
        del logins[name]


def _user(name: str, session: Session) -> User:
    if name.lower() not in session.database.users:
        raise SqlError(15151, "user", name)
    return session.database.users[name.lower()]


def set_user(statement: t.SetUser, session: Session) -> None:
    users, name = session.database.users, statement.name.lower()
    if statement.login is None:
        if name in users or not statement.if_exists:
            del users[_user(statement.name, session).name.lower()]
    elif statement.login.lower() not in session.instance.logins:
        raise SqlError(15007, statement.login)
    elif name in users:
        raise SqlError(15023, statement.name)
    else:
        users[name] = User(statement.name, statement.login.lower())


def set_member(statement: t.SetMember, session: Session) -> None:
    roles, role = _user(statement.user, session).roles, statement.role.lower()
    if role not in ROLES:
        raise unsupported(f"the role {role}")
    (roles.add if statement.member else roles.discard)(role)


def _securables(statement: t.Permit, session: Session) -> list[Securable]:
    database = session.database
    if statement.level == "DATABASE":
        return [()]
    if statement.level == "SCHEMA":
        if (schema := database.schema(statement.name[-1])) is None:
            raise SqlError(15151, "schema", statement.name[-1])
        return [(schema,)]
    if (table := session.find(statement.name)[1]) is None:
        raise SqlError(15151, "object", statement.name[-1])
    found: list[Securable] = []
    for name in statement.columns:
        if (column := database.column(table, name)) is None:
            raise SqlError(207, name)
        found.append((table.schema, table.id, column.id))
    return found or [(table.schema, table.id)]


def permit(statement: t.Permit, session: Session) -> None:
    keys = [(p, on) for on in _securables(statement, session) for p in statement.permissions]
    for user in [_user(name, session) for name in statement.users]:
        for key in keys:
            user.permissions[key] = statement.action == "GRANT"
            if statement.action == "REVOKE":
                del user.permissions[key]


def create_schema(statement: t.CreateSchema, session: Session) -> None:
    if session.database.schema(statement.name):
        raise SqlError(2714, statement.name)
    session.database.add_schema(statement.name)


def create_type(statement: t.CreateType, session: Session) -> None:
    database, given, name = session.locate(statement.name)
    if (schema := database.schema(given)) is None:
        raise SqlError(2760, given)
    if any(
        (a.schema, database.fold(a.name)) == (schema, database.fold(name)) for a in database.aliases
    ):
        raise SqlError(219, f"{schema}.{name}")
    of = replace(session.resolve(statement.base)[0], alias_id=257 + len(database.aliases))
    database.aliases.append(Alias(schema, name, of, statement.nullable))


def drop_tables(statement: t.DropTables, session: Session) -> None:
    tables = []
    for name in statement.tables:
        if session.find(name)[1]:
            tables.append(existing(name, session))
        elif not statement.if_exists:
            raise SqlError(3701, "table", ".".join(name))
    for table in dict.fromkeys(tables):
        capturing.forget(session, session.database.instances(table))
        session.database.remove(table)


def _rename_column(session: Session, table: Table, name: str, new: str) -> None:
    database = session.database
    if (column := database.column(table, name)) is None:
        raise SqlError(15248, "COLUMN")
    if database.column(table, new) not in (None, column):
        raise SqlError(15335, new, "COLUMN")
    if column.computed:
        raise SqlError(4928, column.name, "COMPUTED")
    if computed_from(column, table, session.database):
        raise SqlError(15336, f"{table.label}.{name}")
    if any(column in instance.captured for instance in database.instances(table)):
        raise SqlError(4928, column.name, "enabled for Replication or Change Data Capture")
    with altering(table, session):
        column.name = new


def rename(session: Session, objname: str, newname: str, objtype: str | None = None) -> None:
    database, parts, kind = session.database, split_name(objname), (objtype or "").upper()
    if kind in ("", "OBJECT") and len(parts) < 3 and session.find(parts)[1]:
        table = existing(parts, session)
        if database.fold(newname) in names_in_use(database, table.schema) - {
            database.fold(table.name)
        }:
            raise SqlError(15335, newname, "object")
        database.remove(table)
        table.name, table.modified = newname, session.instance.stamp()
        database.add(table)
    elif kind in ("", "COLUMN") and len(parts) > 1 and session.find(parts[:-1])[1]:
        _rename_column(session, existing(parts[:-1], session), parts[-1], newname)
    elif kind in ("", "OBJECT", "COLUMN"):
        raise SqlError(15248, kind or "(null)")
    else:
        raise unsupported(f"renaming objects of the type {kind}")


def describe(
    session: Session,
    name: str,
    value: str,
    level0type: str,
    level0name: str,
    level1type: str,
    level1name: str,
    level2type: str | None = None,
    level2name: str | None = None,
) -> None:
    if name != "MS_Description":
        raise unsupported("extended properties other than MS_Description")
    table = existing((level0name, level1name), session)
    column = session.database.column(table, level2name) if level2name else None
    table.comments[column.id if column else 0] = value
