"""The grammar of a batch."""

from drift.sandbox.errors import SqlError, unsupported
from drift.sandbox.sql import statements as t
from drift.sandbox.sql import syntax as s
from drift.sandbox.sql.parse_definitions import DefinitionParser
from drift.sandbox.values.types import sized

_NOT_IMPLEMENTED = ("MERGE", "WHILE", "BACKUP", "RESTORE", "DBCC", "SAVE", "PRINT", "RAISERROR")


def parse(sql: str) -> tuple[t.Statement, ...]:
    parser = _Parser(sql)
    statements = parser.statements()
    if parser.peek().kind != "end":
        raise parser.unexpected()
    return statements


def parse_condition(text: str) -> s.Node:
    return _Parser(text).condition()


def parse_parameters(text: str) -> tuple[t.Assign, ...]:
    """The declarations that come with sp_executesql."""
    parser = _Parser(text)
    return parser.listed(parser.declaration) if text.strip() else ()


class _Parser(DefinitionParser):
    def statements(self) -> tuple[t.Statement, ...]:
        found = []
        while self.peek().kind != "end" and not self.at("END"):
            if not self.take(";"):
                found.append(self._statement())
        return tuple(found)

    def _statement(self) -> t.Statement:
        if self.at("SELECT", "WITH", "("):
            return t.Read(self.query())
        if self.at(*_NOT_IMPLEMENTED):
            raise unsupported(self.peek().key)
        match self.advance().key:
            case "INSERT":
                return self._insert()
            case "UPDATE" | "DELETE" as verb:
                return self._modify(verb)
            case "CREATE":
                return self.create()
            case "ALTER":
                return self.alter()
            case "DROP":
                return self.drop()
            case "GRANT" | "REVOKE" | "DENY" as action:
                return self.permit(action)
            case "TRUNCATE":
                self.expect("TABLE")
                return t.Truncate(self.dotted())
            case "BEGIN":
                return self._begin()
            case "COMMIT" | "ROLLBACK" as action:
                self.take_any("TRAN", "TRANSACTION", "WORK")
                return t.Transact(action)
            case "IF":
                condition, then = self.condition(), self._statement()
                has_else = self.take("ELSE") or self.take(";", "ELSE")
                return t.If(condition, then, self._statement() if has_else else t.Block(()))
            case "USE":
                return t.Use(self.name())
            case "THROW":
                number = self.integer()
                self.expect(",")
                message = self.string()
                self.expect(",")
                self.integer()
                return t.Throw(number, message)
            case "WAITFOR":
                self.expect("DELAY")
                return t.Wait(self.string())
            case "DECLARE":
                return t.Block(self.listed(self.declaration))
            case "SET":
                return self._set()
            case "EXEC" | "EXECUTE":
                return self._execute()
        self.position -= 1
        # The first statement of a batch may call a procedure without EXEC.
        if self.position == 0 and self.at_name():
            return self._execute()
        raise self.unexpected()

    def _begin(self) -> t.Statement:
        if self.take_any("TRAN", "TRANSACTION"):
            return t.Transact("BEGIN")
        if self.at("TRY"):
            raise unsupported("TRY and CATCH")
        body = self.statements()
        self.expect("END")
        return t.Block(body)

    def _insert(self) -> t.Insert:
        self.take("INTO")
        table = self.dotted()
        if self.take("DEFAULT", "VALUES"):
            return t.Insert(table, (), s.Values(((),)))
        listed = self.at("(") and self.peek(1).key != "SELECT"
        columns = self.bracketed(self.name) if listed else None
        if not self.at("VALUES"):
            return t.Insert(table, columns, self.query())
        values = self.values()
        if len(values.rows) > 1000:
            raise SqlError(10738)
        return t.Insert(table, columns, values)

    def _assignment(self) -> tuple[str, s.Node]:
        column = self.dotted()
        operator = self.expect_any("=", "+=", "-=", "*=", "/=")
        if operator == "=":
            return column[-1], self.value_or_default()
        return column[-1], s.Operation(operator[0], (s.Name(column), self.value()))

    def _modify(self, verb: str) -> t.Modify:
        top = self.top()
        if verb == "DELETE":
            self.take("FROM")
        table = self.dotted()
        assignments: tuple[tuple[str, s.Node], ...] = ()
        if verb == "UPDATE":
            self.expect("SET")
            assignments = self.listed(self._assignment)
        source = self.sources() if self.take("FROM") else None
        return t.Modify(table, assignments, source, self.where(), top)

    def declaration(self) -> t.Assign:
        name = self.text_of("variable")
        self.take("AS")
        return t.Assign(name, self.type_name(), self.value() if self.take("=") else None)

    def _set(self) -> t.Statement:
        if self.peek().kind == "variable":
            name = self.advance().text
            self.expect("=")
            return t.Assign(name, None, self.value())
        if self.take("TRANSACTION", "ISOLATION", "LEVEL"):
            for level in ("READ COMMITTED", "READ UNCOMMITTED", "SNAPSHOT"):
                if self.take(*level.split()):
                    return t.SetOption(("ISOLATION",), level)
            raise self.missing("the isolation level")
        if self.take("IDENTITY_INSERT"):
            table = self.dotted()
            return t.SetOption(("IDENTITY_INSERT",), table if self.switch() else None)
        names = self.listed(lambda: self.text_of("word").upper())
        if self.peek().kind == "word":
            return t.SetOption(names, self.advance().key)
        return t.SetOption(names, self.integer())

    def _argument(self) -> tuple[str | None, s.Node]:
        name = None
        if self.peek().kind == "variable" and self.peek(1).key == "=":
            name = self.advance().text[1:].lower()
            self.advance()
        if self.at_name():
            return name, s.Literal(sized("nvarchar", 128), self.name())
        return name, self._signed()

    def _execute(self) -> t.Execute:
        if self.at("("):
            return t.Execute(("sp_executesql",), ((None, self.enclosed(self.value)),))
        procedure = self.dotted()
        given = self.peek().kind in ("string", "number", "variable", "binary") or self.at_name()
        return t.Execute(procedure, self.listed(self._argument) if given else ())
