"""Names of tables and columns, as psycopg.sql composes them into statements."""

from collections.abc import Iterable

from psycopg.sql import SQL, Composable, Identifier, Literal


class TableName(Identifier):
    def __init__(self, schema: str, table: str) -> None:
        super().__init__(schema, table)
        self.schema, self.table = schema, table

    @staticmethod
    def of(target: str) -> "TableName":
        schema, _, table = target.partition(".")
        return TableName(schema, table)

    def beside(self, table: str) -> "TableName":
        """Another table of the same schema."""
        return TableName(self.schema, table)

    @property
    def literal(self) -> Literal:
        """The quoted name as a string, which is how `regclass` takes it."""
        return Literal(self.as_string())


def column_list(names: Iterable[str]) -> Composable:
    return SQL(", ").join(map(Identifier, names))
