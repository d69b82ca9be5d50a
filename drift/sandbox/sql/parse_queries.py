"""The grammar of SELECT."""

from dataclasses import replace

from drift.sandbox.errors import SqlError, unsupported
from drift.sandbox.sql import syntax as s
from drift.sandbox.sql.parse_expressions import ExpressionParser


class QueryParser(ExpressionParser):
    def query(self) -> s.Query:
        common = self.listed(self._common_table) if self.take("WITH") else ()
        query = replace(self._compound(), common=common)
        if self.take("OPTION"):
            self.bracketed(self._query_hint)
        return query

    def subquery(self) -> s.Query:
        query = self._compound()
        first = query.branches[0]
        if isinstance(first, s.Select) and first.into:
            raise SqlError(156, "INTO")
        limited = isinstance(first, s.Select) and first.top and not query.operators
        if query.order and not (limited or query.offset):
            raise SqlError(1033)
        return query

    def _query_hint(self) -> None:
        if self.expect_any("RECOMPILE", "MAXDOP") == "MAXDOP":
            self.integer()

    def _common_table(self) -> s.Derived:
        name = self.name()
        columns = self.bracketed(self.name) if self.at("(") else ()
        self.expect("AS")
        return s.Derived(self.enclosed(self.subquery), name, columns)

    def _compound(self) -> s.Query:
        branches: list[s.Select | s.Query] = []
        operators: list[str] = []
        while True:
            branches.append(self.enclosed(self.subquery) if self.at("(") else self._select())
            operator = self.take_any("UNION", "EXCEPT", "INTERSECT")
            if not operator:
                break
            operators.append("UNION ALL" if operator == "UNION" and self.take("ALL") else operator)
        if "INTERSECT" in operators and len(set(operators)) > 1:
            raise unsupported("INTERSECT beside other set operators without parentheses")
        order, offset, fetch = self.ordering(), None, None
        if order and self.take("OFFSET"):
            offset = self.value()
            self.expect_any("ROW", "ROWS")
            if self.take("FETCH"):
                self.expect_any("FIRST", "NEXT")
                fetch = self.value()
                self.expect_any("ROW", "ROWS")
                self.expect("ONLY")
        return s.Query(tuple(branches), tuple(operators), order, offset, fetch)

    def top(self) -> s.Node | None:
        if not self.take("TOP"):
            return None
        count = self.enclosed(self.value) if self.at("(") else self._primary()
        if self.at("PERCENT", "WITH"):
            raise unsupported("TOP with PERCENT or TIES")
        return count

    def where(self) -> s.Node | None:
        return self.condition() if self.take("WHERE") else None

    def _select(self) -> s.Select:
        self.expect("SELECT")
        distinct = self.take_any("DISTINCT", "ALL") == "DISTINCT"
        top = self.top()
        items = self.listed(self._item)
        into = self.dotted() if self.take("INTO") else ()
        source = self.sources() if self.take("FROM") else None
        where = self.where()
        group = self.listed(self.value) if self.take("GROUP", "BY") else ()
        having = self.condition() if self.take("HAVING") else None
        if self.at("FOR"):
            raise unsupported("FOR XML and FOR JSON")
        return s.Select(items, source, where, group, having, distinct, top, into)

    def _item(self) -> s.Item:
        if self.take("*"):
            return s.Item(s.Star(()))
        if self.peek(1).key == "=":
            if self.peek().kind == "variable":
                raise unsupported("assigning variables in SELECT")
            alias = self.name()
            self.advance()
            return s.Item(self.value(), alias)
        value = self.value()
        if isinstance(value, s.Name) and self.take(".", "*"):
            return s.Item(s.Star(value.parts))
        if self.at("AS") and self.peek(1).kind == "string":
            self.advance()
            return s.Item(value, self.string())
        return s.Item(value, self._alias())

    def _alias(self) -> str | None:
        return self.name() if self.take("AS") or self.at_name() else None

    def sources(self) -> s.Source:
        source = self._joined()
        while self.take(","):
            source = s.Join("INNER", source, self._joined(), None)
        return source

    def _joined(self) -> s.Source:
        source = self._source()
        while True:
            if self.take("CROSS", "JOIN"):
                source = s.Join("INNER", source, self._source(), None)
            elif self.peek(1).key == "APPLY":
                kind = self.expect_any("CROSS", "OUTER") + " " + self.advance().key
                source = s.Join(kind, source, self._source(), None)
            elif self.at("RIGHT", "FULL"):
                raise unsupported("RIGHT and FULL joins")
            elif self.at("JOIN", "INNER", "LEFT"):
                kind = self.take_any("INNER", "LEFT") or "INNER"
                if kind == "LEFT":
                    self.take("OUTER")
                self.expect("JOIN")
                right = self._source()
                self.expect("ON")
                source = s.Join(kind, source, right, self.condition())
            else:
                return source

    def values(self) -> s.Values:
        self.expect("VALUES")
        rows = self.listed(lambda: self.bracketed(self.value_or_default))
        if len({len(row) for row in rows}) > 1:
            raise SqlError(10709)
        return s.Values(rows)

    def value_or_default(self) -> s.Node:
        return s.Operation("DEFAULT", ()) if self.take("DEFAULT") else self.value()

    def _changes(self) -> s.Changes:
        if self.at("VERSION"):
            raise unsupported("CHANGETABLE(VERSION ...)")
        self.expect("CHANGES")
        table = self.dotted()
        self.expect(",")
        if self.peek().kind not in ("number", "variable") and not self.at("NULL", "-"):
            raise self.unexpected()
        return s.Changes(table, self._signed())

    def _source(self) -> s.Source:
        body: s.Query | s.Values | s.Changes | s.Call
        if self.take("CHANGETABLE"):
            body = self.enclosed(self._changes)
        elif self.at("(") and self.peek(1).key == "VALUES":
            body = self.enclosed(self.values)
        elif self.at("("):
            body = self.enclosed(self.subquery)
        else:
            name = self.dotted()
            if not self.at("("):
                alias, percent = self._alias(), self._sample()
                return s.Named(name, alias, self._table_hints(), percent)
            body = self.call(".".join(name).upper())
        alias = self._alias()
        if alias is None:
            if isinstance(body, s.Call):
                return s.Derived(body, body.name, ())
            raise SqlError(22104) if isinstance(body, s.Changes) else self.unexpected()
        return s.Derived(body, alias, self.bracketed(self.name) if self.at("(") else ())

    def _sample(self) -> s.Node | None:
        if not self.take("TABLESAMPLE", "("):
            return None
        percent = self._signed()
        self.expect("PERCENT", ")")
        return percent

    def _table_hints(self) -> bool:
        """Whether the hints ask for uncommitted rows."""
        if not (self.at("WITH") and self.peek(1).key == "("):
            return False
        self.advance()
        hints = set(self.bracketed(lambda: self.advance().key))
        dirty = {"NOLOCK", "READUNCOMMITTED"}
        if others := hints - dirty - {"READCOMMITTED", "FORCESEEK"}:
            raise unsupported(f"the table hint {min(others)}")
        return bool(hints & dirty)
