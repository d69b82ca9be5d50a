"""HTML from the files in `templates`. Every value is escaped."""

from collections.abc import Iterable, Sequence
from functools import cache
from typing import TYPE_CHECKING

from drift.words import counted, moment, printable

if TYPE_CHECKING:
    from jinja2 import Environment


def render(template: str, **values: object) -> str:
    return _environment().get_template(template).render(values)


def notebook_table(caption: str, heads: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    return render("notebook_table.html", caption=caption, heads=heads, rows=rows)


@cache
def _environment() -> "Environment":
    # Imported here, so that a command which prints only text does not wait for it.
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader("drift.reporting"),
        autoescape=True,
        finalize=_shown,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(counted=counted, moment=moment, commas="{:,}".format)
    return environment


def _shown(value: object) -> object:
    if value is None:
        return ""
    return value if hasattr(value, "__html__") else printable(str(value))
