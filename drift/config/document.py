"""A settings file or a dict, as plain data that remembers its lines.

Every scalar stays text, and the setting's type decides what it means. So the password 007 and
the database named no are what they look like.
"""

import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from drift.config.section import Place
from drift.errors import SettingsError

MAX_BYTES, MAX_DEPTH, MAX_VALUES = 1024 * 1024, 16, 200_000

_UNQUOTED = "unquoted"
_NULLS = ("", "~", "null", "Null", "NULL")
_ALWAYS_TEXT = ("name", "user", "password")
_NUMBER_OR_FLAG = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?|true|false|null")
_TOO_DEEP = f"the settings are nested more than {MAX_DEPTH} levels deep."
# By what the faulty line holds, or what PyYAML was reading. Its own words may quote a password.
_ADVICE = {
    r"^\s*```": "Remove the ``` lines: they are Markdown's, not part of the settings.",
    r"\t": "YAML takes spaces, not tabs.",
    r"\xa0": "The line has a no-break space; use plain spaces.",
    r"quoted scalar": "Close the quotes, and use single ones around a backslash.",
    r"[:-] +(\[.*\]\.|[*&!@%`|>])": "Put quotes around a value that starts with a symbol.",
    r"a flow": "Close each [ and {. Inside them, put quotes around a value with [ ] { } * or ?.",
    r"": "Check the indentation and the ': ' after the key, or put the value in quotes.",
}


@dataclass
class Document:
    name: str
    folder: Path  # where relative paths start
    data: Any = None
    lines: dict[Place, int] = field(default_factory=dict)
    mistakes: list[tuple[int, str]] = field(default_factory=list)  # each with its line, or 0

    def line_of(self, place: Place) -> int:
        """The line of a value, or of its nearest section if it is absent. 0 with no file."""
        while place and place not in self.lines:
            place = place[:-1]
        return self.lines.get(place, 0)

    def error(self, *last: tuple[int, str]) -> SettingsError:
        found = sorted(dict.fromkeys([*self.mistakes, *last]), key=lambda mistake: mistake[0])
        return SettingsError([f"{self.name}{f':{n}' if n else ''}: {text}" for n, text in found])


def decode(content: bytes) -> str:
    """YAML 1.2 has JSON's encodings. PyYAML knows fewer, and a secret's file is not YAML."""
    return content.decode(json.detect_encoding(content))


def from_mapping(mapping: Mapping[str, Any]) -> Document:
    def copy(value: Any, depth: int) -> Any:
        if depth > MAX_DEPTH:
            raise SettingsError([f"settings: {_TOO_DEEP}"])
        if isinstance(value, Mapping):
            return {str(key): copy(item, depth + 1) for key, item in value.items()}
        if isinstance(value, list | tuple | set | frozenset):
            return [copy(item, depth + 1) for item in value]
        return os.fspath(value) if isinstance(value, os.PathLike) else value

    return Document("settings", Path.cwd(), copy(mapping, 0))


def from_file(path: str | os.PathLike[str]) -> Document:
    document = Document(os.fspath(path), Path(path).absolute().parent, lines={(): 1})
    try:
        with open(path, "rb") as file:
            content = file.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise document.error((1, "the file is over the limit of 1 MB. Name tables by pattern."))
        # Windows tools may double the \r, and end a file with Ctrl-Z.
        text = decode(content).replace("\r\n", "\n").rstrip("\x1a")
        document.data = _Loader(text, document).read()
        return document
    except OSError as error:
        mistake = 0, f"cannot read the settings: {error.strerror}."
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        mistake = line, "this is not UTF-8 or UTF-16. Save it as UTF-8."
    except yaml.reader.ReaderError as error:
        mistake = text.count("\n", 0, error.position) + 1, "remove the control character here."
    except yaml.MarkedYAMLError as error:
        mistake = _explain(error, text)
    # Raised out here, since those errors hold the file's text and must not ride along as context.
    raise document.error(mistake)


def _explain(error: Any, text: str) -> tuple[int, str]:
    is_unfinished = re.search("simple key|quoted scalar", error.context or "")
    number = (error.context_mark if is_unfinished else error.problem_mark).line + 1
    lines = ["", *text.splitlines(), ""]
    # After a no-break space, PyYAML stumbles only on the next line.
    if ":\xa0" in lines[number - 1] and "\xa0" not in lines[number]:
        number -= 1
    clues = f"{lines[number]}\n{error.context}"
    advice = next(advice for sign, advice in _ADVICE.items() if re.search(sign, clues))
    return number, f"this is not valid YAML. {advice}"


class _Loader(yaml.BaseLoader):
    """PyYAML builds the nodes. What a scalar means depends on its place among them."""

    def __init__(self, text: str, document: Document) -> None:
        super().__init__(text)
        self.document = document

    def read(self) -> Any:
        roots: list[Any] = []
        try:
            while self.check_node():
                roots.append(self.get_node())
        except RecursionError:
            raise self.document.error((self.line + 1, _TOO_DEEP)) from None
        roots = [root for root in roots if root.value != ""]
        if not roots:
            raise self.document.error((1, "the file holds no settings."))
        if len(roots) > 1:
            raise self._error(roots[1], "a second document starts here. Remove ---.")
        return self._data(roots[0], ())

    def resolve(self, kind: Any, value: Any, implicit: Any) -> str:
        return _UNQUOTED if kind is yaml.ScalarNode and implicit[0] else ""

    def compose_node(self, parent: Any, index: Any) -> Any:
        event = self.peek_event()  # type: ignore[no-untyped-call]
        if isinstance(event, yaml.AliasEvent):
            return super().compose_node(parent, index)
        if event.tag and not re.fullmatch(r"tag:yaml.org,2002:(str|int|bool|seq|map)", event.tag):
            raise self._error(event, "put quotes around a value that starts with !.")
        # An anchor may be defined again, which PyYAML would refuse. The last to end counts.
        self.anchors.pop(event.anchor, None)
        self.anchors[event.anchor] = node = super().compose_node(parent, index)
        return node

    def compose_mapping_node(self, anchor: Any) -> Any:
        """PyYAML would pass over a repeated key, and its versions differ on a repeated <<."""
        node = super().compose_mapping_node(anchor)
        own: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        merged: dict[str, tuple[yaml.Node, yaml.Node]] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise self._error(key, "put quotes around a key with [ or {.")
            if (key.tag, key.value) == (_UNQUOTED, "<<"):
                for base in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                    if not isinstance(base, yaml.MappingNode):
                        raise self._error(key, "<< takes sections, as in <<: *name.")
                    merged = {pair[0].value: pair for pair in base.value} | merged
            elif key.value in own:
                message = f"{key.value} is repeated: it is also on line {_line(own[key.value][0])}."
                self.document.mistakes.append((_line(key), message))
            else:
                own[key.value] = key, value
        node.value = list((merged | own).values())
        return node

    def _data(self, node: yaml.Node, place: Place, key: yaml.Node | None = None) -> Any:
        self.document.lines.setdefault(place, _line(key or node))
        if len(place) > MAX_DEPTH:
            raise self._error(node, _TOO_DEEP)
        if len(self.document.lines) > MAX_VALUES:
            raise self._error(node, f"aliases expand to over {MAX_VALUES:,} values.")
        if isinstance(node, yaml.MappingNode):
            return {k.value: self._data(item, (*place, k.value), k) for k, item in node.value}
        if isinstance(node, yaml.SequenceNode):
            return [self._data(item, (*place, index)) for index, item in enumerate(node.value)]
        return _unquoted(node.value, place) if node.tag == _UNQUOTED and place else node.value

    def _error(self, node: Any, message: str) -> SettingsError:
        return self.document.error((_line(node), message))


def _unquoted(text: str, place: Place) -> Any:
    if "expectations" in place[:-1] and place[-1] != "column":
        # An expectation's arguments have no type that we know, so their spelling decides.
        return yaml.safe_load(text) if _NUMBER_OR_FLAG.fullmatch(text) else text
    is_text = isinstance(place[-1], int) or place[-1] in _ALWAYS_TEXT
    return None if text in _NULLS and not is_text else text


def _line(node: Any) -> int:
    return int(node.start_mark.line) + 1
