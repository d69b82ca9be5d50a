"""The one mapping from SQL Server's types to the lake's. docs/types.md shows it as a table."""

from drift.schema.declared import DATE_AND_TIME, DECIMALS, WITH_FRACTION, SqlType

_LAKE_TYPES = {
    "bit": "boolean",
    "tinyint": "smallint",  # unsigned in SQL Server
    "smallint": "smallint",
    "int": "int",
    "bigint": "bigint",
    "real": "float",
    "float": "double",
    "money": "decimal(19,4)",
    "smallmoney": "decimal(10,4)",
    "date": "date",
    **dict.fromkeys(DATE_AND_TIME, "timestamp_ntz"),
    **dict.fromkeys(("time", "datetimeoffset", "uniqueidentifier", "xml"), "string"),
    **dict.fromkeys(("char", "varchar", "text", "nchar", "nvarchar", "ntext"), "string"),
    **dict.fromkeys(("sql_variant", "json", "vector"), "string"),
}
# The driver would build these in the JVM's time zone and calendar.
TEMPORAL = DATE_AND_TIME | WITH_FRACTION | {"date"}
# Under an override to string, the server spells these: as WKT, or as a path such as /1/3/.
SPELT = {name: SqlType(f"{name} as text") for name in ("geography", "geometry", "hierarchyid")}


def lake_type(declared: SqlType, *, as_text: bool = False) -> str:
    """All that is not listed is bytes: binaries, rowversion and the CLR types."""
    if (as_text and declared.name in TEMPORAL) or declared in SPELT.values():
        return "string"
    if declared.name in DECIMALS:
        return f"decimal({declared.precision},{declared.scale})"
    return _LAKE_TYPES.get(declared.name, "binary")
