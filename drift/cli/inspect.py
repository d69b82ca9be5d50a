"""The command that shows one target."""

import io
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import typer

import drift
from drift.cli.common import Config, Json, Table, Verbose, as_text, show
from drift.schema.columns import Field
from drift.words import moment, printable

app = typer.Typer()
_WIDEST_CELL, _MOST_COLUMNS = 40, 12


@app.command()
def inspect(
    table: Table,
    config: Config,
    rows: Annotated[int, typer.Option(min=0, help="How many rows to show.")] = 5,
    as_json: Json = False,
    verbose: Verbose = False,
) -> int:
    """Show a target's columns, their history and a few rows."""
    found = drift.inspect(config, table, rows=rows)
    lines = [f"{found.name} ({found.format})", "", "Columns"]
    width = max((len(field.name) for field in found.fields), default=0)
    lines += [f"  {field.name:{width}}  {field.type}" for field in found.fields]
    lines += ["", "Schema history"]
    for each in found.history:
        when = moment(each.time) if each.time else "time not known"
        lines.append(f"  version {each.version}, {when}: {'; '.join(each.changes)}")
    if found.rows:
        lines += ["", as_table(found.fields[:_MOST_COLUMNS], found.rows)]
        if len(found.fields) > _MOST_COLUMNS:
            lines.append(f"The first {_MOST_COLUMNS} columns; --json has all.")
    show(found, "\n".join([*lines, *found.notes]), as_json=as_json)
    return 0


def as_table(fields: Sequence[Field], rows: Sequence[Mapping[str, Any]]) -> str:
    from rich import box, console, table, text

    def cell(value: Any) -> text.Text:
        shown = printable("NULL" if value is None else as_text(value)).replace("\n", "\\n")
        return text.Text(shown if len(shown) <= _WIDEST_CELL else shown[: _WIDEST_CELL - 3] + "...")

    grid = table.Table(box=box.ASCII2)
    for field in fields:
        grid.add_column(text.Text(f"{field.name}\n{field.type}"))
    for row in rows:
        grid.add_row(*(cell(row.get(field.name)) for field in fields))
    page = io.StringIO()
    console.Console(file=page, width=1000, color_system=None).print(grid)
    return page.getvalue().rstrip()
