"""HTML in which everything is text unless it was built here."""

from collections.abc import Iterable, Sequence
from html import escape

from drift.words import printable


class Html(str):
    """Already safe to put in a page."""


def tag(name: str, /, *children: object, **attributes: object) -> Html:
    """Write `class_` for class and `aria_label` for aria-label. None is left out."""
    written = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{escape(str(value))}"'
        for key, value in attributes.items()
        if value is not None
    )
    end = "" if name in ("input", "meta") else f"{joined(children)}</{name}>"
    return Html(f"<{name}{written}>{end}")


def joined(children: Iterable[object]) -> Html:
    return Html(
        "".join(
            child if isinstance(child, Html) else escape(printable(str(child)))
            for child in children
            if child is not None
        )
    )


_COLOURS = {
    "ok": "#2e8540",
    "unchanged": "#808080",
    "held": "#c77700",
    "overdue": "#c77700",
    "behind": "#c77700",
    "paused": "#c77700",
}


def notebook_table(caption: str, heads: Sequence[str], rows: Iterable[Sequence[object]]) -> Html:
    """With its styles inline, as notebooks drop style sheets."""

    def cell(head: str, value: object) -> Html:
        if isinstance(value, int | float):
            return tag("td", f"{value:,}", style="text-align:right;vertical-align:top")
        style = "text-align:left;vertical-align:top;white-space:pre-wrap"
        if head == "Status":
            style += f";font-weight:600;color:{_COLOURS.get(str(value), '#d93526')}"
        return tag("td", value, style=style)

    return tag(
        "table",
        tag("caption", caption, style="text-align:left"),
        tag("thead", tag("tr", *(tag("th", head, style="text-align:left") for head in heads))),
        tag("tbody", *(tag("tr", *map(cell, heads, row)) for row in rows)),
    )
