"""YAML as people save it, turned into plain data that remembers its lines.

Every scalar stays text, and the setting's type decides what it means. So the password 007 and
the database named no are what they look like.
"""

import codecs
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from drift.config.section import Place
from drift.errors import SettingsError

MAX_BYTES = 1024 * 1024
MAX_DEPTH = 16
MAX_VALUES = 200_000

_NULLS = ("", "~", "null", "Null", "NULL")
_ALWAYS_TEXT = ("name", "user", "password")
_NUMBER_OR_FLAG = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?|true|false|null")
_TOO_DEEP = f"the settings are nested more than {MAX_DEPTH} levels deep."


@dataclass
class Document:
    name: str
    # Where relative paths start.
    folder: Path
    data: Any = None
    lines: dict[Place, int] = field(default_factory=dict)
    # Mistakes that did not stop the reading, as (line, message).
    flaws: list[tuple[int, str]] = field(default_factory=list)

    def line_of(self, place: Place) -> int:
        """The line of a value, or of its nearest section if it is absent. 0 with no file."""
        while place and place not in self.lines:
            place = place[:-1]
        return self.lines.get(place, 0)

    def cite(self, line: int, message: str) -> str:
        return f"{self.name}:{line}: {message}" if line else f"{self.name}: {message}"

    def refuse(self, line: int, message: str) -> SettingsError:
        return SettingsError([self.cite(*flaw) for flaw in (*self.flaws, (line, message))])


def from_mapping(mapping: Mapping[str, Any]) -> Document:
    document = Document("settings", Path.cwd())

    def copy(value: Any, depth: int) -> Any:
        if depth > MAX_DEPTH:
            raise document.refuse(0, _TOO_DEEP)
        if isinstance(value, Mapping):
            return {str(key): copy(item, depth + 1) for key, item in value.items()}
        if isinstance(value, list | tuple | set | frozenset):
            return [copy(item, depth + 1) for item in value]
        return os.fspath(value) if isinstance(value, os.PathLike) else value

    document.data = copy(mapping, 0)
    return document


def from_file(path: str | os.PathLike[str]) -> Document:
    document = Document(os.fspath(path), Path(path).absolute().parent, lines={(): 1})
    try:
        with open(path, "rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise document.refuse(0, f"cannot read the settings: {error.strerror}.") from None
    if len(content) > MAX_BYTES:
        raise document.refuse(1, "the file is over the limit of 1 MB. Name tables by pattern.")
    try:
        text = decode(content).replace("\r\n", "\n").rstrip("\x1a")
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise document.refuse(line, "this is not UTF-8 or UTF-16. Save it as UTF-8.") from None

    try:
        document.data = _Reader(document, text).read()
    except yaml.YAMLError as error:
        refusal = document.refuse(*_explain(error, text))
    else:
        return document
    # Raised out here, since YAML's error quotes the line and must not ride along as context.
    raise refusal


def decode(content: bytes) -> str:
    if content.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return content.decode("utf-32")
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return content.decode("utf-16")
    if b"\0" in content[:2]:
        return content.decode("utf-16-be" if content[0] == 0 else "utf-16-le")
    return content.decode("utf-8-sig")


def _explain(error: yaml.YAMLError, text: str) -> tuple[int, str]:
    """Say what is wrong without quoting the file, which may hold a password."""
    if isinstance(error, yaml.reader.ReaderError):
        return text.count("\n", 0, error.position) + 1, "remove the control character here."
    mark = getattr(error, "problem_mark", None)
    context = getattr(error, "context", None) or ""
    if "simple key" in context or "quoted scalar" in context:
        mark = getattr(error, "context_mark", mark)
    number = mark.line if mark else 0
    line = "".join(text.splitlines()[number : number + 1])
    # YAML may stumble only on the line after the one at fault.
    above = "".join(text.splitlines()[max(number - 1, 0) : number])
    if ":\xa0" in above and "\xa0" not in line:
        number, line = number - 1, above
    if line.lstrip().startswith("```"):
        advice = "Remove the ``` lines: they are Markdown's, not part of the settings."
    elif "\t" in line:
        advice = "YAML takes spaces, not tabs."
    elif "\xa0" in line:
        advice = "The line has a no-break space; use plain spaces."
    elif "quoted scalar" in context:
        advice = "Close the quotes, and use single ones around a backslash."
    elif re.search(r"(:|-) +(\[.*\]\.|[*&!@%`|>])", line):
        advice = "Put quotes around a value that starts with [, * or another symbol."
    elif "flow" in context:
        advice = "Close each [ and {. Inside them, put quotes around a value with [ ] { } or ?."
    else:
        advice = "Check the indentation and the ': ' after the key, or put the value in quotes."
    return number + 1, f"this is not valid YAML. {advice}"


def _is_argument(place: Place) -> bool:
    """An expectation's arguments have no type that we know, so their spelling decides."""
    return "expectations" in place[:-1] and place[-1] != "column"


@dataclass(frozen=True)
class _Node:
    line: int
    # Keys map to the line they stand on and their value.
    value: "str | list[_Node] | dict[str, tuple[int, _Node]]"
    is_bare: bool = False


class _Reader:
    """Builds from YAML's events, so that limits apply before anything grows."""

    def __init__(self, document: Document, text: str) -> None:
        self.document = document
        self.events: Iterator[Any] = yaml.parse(text, Loader=yaml.SafeLoader)
        self.anchors: dict[str, _Node] = {}
        self.count = 0

    def read(self) -> Any:
        roots = [
            self._node(next(self.events), 0)
            for event in self.events
            if isinstance(event, yaml.DocumentStartEvent)
        ]
        roots = [root for root in roots if root.value != ""]
        if not roots:
            raise self.document.refuse(1, "the file holds no settings.")
        if len(roots) > 1:
            raise self.document.refuse(roots[1].line, "a second document starts here. Remove ---.")
        return self._plain(roots[0], ())

    def _spend(self, values: int, *, depth: int, line: int) -> None:
        self.count += values
        if depth > MAX_DEPTH:
            raise self.document.refuse(line, _TOO_DEEP)
        if self.count > MAX_VALUES:
            raise self.document.refuse(line, f"aliases expand to over {MAX_VALUES:,} values.")

    def _node(self, event: Any, depth: int) -> _Node:
        line = event.start_mark.line + 1
        self._spend(0, depth=depth, line=line)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor is None or event.anchor not in self.anchors:
                raise self.document.refuse(line, "put quotes around a value that starts with *.")
            return self.anchors[event.anchor]
        if event.tag and not re.fullmatch(r"tag:yaml.org,2002:(str|int|bool|seq|map)", event.tag):
            raise self.document.refuse(line, "put quotes around a value that starts with !.")

        if isinstance(event, yaml.ScalarEvent):
            node = _Node(line, event.value, is_bare=event.style is None and not event.tag)
        elif isinstance(event, yaml.SequenceStartEvent):
            node = _Node(line, list(self._children(depth)))
        else:
            node = _Node(line, self._mapping(self._children(depth)))
        if event.anchor:
            self.anchors[event.anchor] = node
        return node

    def _children(self, depth: int) -> Iterator[_Node]:
        while not isinstance(event := next(self.events), yaml.CollectionEndEvent):
            yield self._node(event, depth + 1)

    def _mapping(self, children: Iterator[_Node]) -> dict[str, tuple[int, _Node]]:
        own: dict[str, tuple[int, _Node]] = {}
        merged: dict[str, tuple[int, _Node]] = {}
        for key in children:
            value = next(children)
            if not isinstance(key.value, str):
                raise self.document.refuse(key.line, "put quotes around a key with [ or {.")
            if key.value == "<<" and key.is_bare:
                for base in value.value if isinstance(value.value, list) else [value]:
                    if not isinstance(base.value, dict):
                        raise self.document.refuse(key.line, "<< takes sections, as in <<: *name.")
                    self._spend(len(base.value), depth=0, line=key.line)
                    merged = base.value | merged
            elif key.value in own:
                message = f"{key.value} is repeated: it is also on line {own[key.value][0]}."
                self.document.flaws.append((key.line, message))
            else:
                own[key.value] = (key.line, value)
        return merged | own

    def _plain(self, node: _Node, place: Place) -> Any:
        self._spend(1, depth=len(place), line=node.line)
        if isinstance(node.value, str) and node.is_bare and _is_argument(place):
            return (
                yaml.safe_load(node.value) if _NUMBER_OR_FLAG.fullmatch(node.value) else node.value
            )
        if isinstance(node.value, str):
            is_text = bool(place) and (isinstance(place[-1], int) or place[-1] in _ALWAYS_TEXT)
            return None if node.is_bare and node.value in _NULLS and not is_text else node.value
        if isinstance(node.value, list):
            return [self._at((*place, i), item.line, item) for i, item in enumerate(node.value)]
        return {key: self._at((*place, key), *entry) for key, entry in node.value.items()}

    def _at(self, place: Place, line: int, node: _Node) -> Any:
        self.document.lines[place] = line
        return self._plain(node, place)
