"""Load settings, and report all that is wrong with them at once, line by line."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from drift.config.databases import Database, DataRetrieval
from drift.config.document import Document, from_file, from_mapping
from drift.config.notifications import Notification
from drift.config.secrets import LOCAL_KINDS, VAULT_KINDS, References
from drift.config.section import Conflicts, Place, Problem, Section, nearest, offer
from drift.config.settings import Output, Settings, Source, State
from drift.config.tables import TableEntry
from drift.errors import SettingsError

_SECTIONS: dict[str, type[Section]] = {
    "": Settings,
    "source": Source,
    "output": Output,
    "state": State,
    "notifications": Notification,
    "data_retrieval": DataRetrieval,
    "databases": Database,
    "tables": TableEntry,
}
_REFERENCE_KINDS = {
    "source": LOCAL_KINDS + VAULT_KINDS,
    "output": LOCAL_KINDS,
    "state": LOCAL_KINDS,
    "notifications": LOCAL_KINDS + VAULT_KINDS,
}
# By the start of pydantic's name for the error.
_EXPECTED = {
    ("bool",): "true or false",
    ("int",): "a whole number, in digits alone",
    ("string",): "one piece of text",
    ("tuple", "frozen_set"): "a list, with - before each item",
    ("dict", "model"): "lines of key: value. Put quotes around a name that starts with [",
}


def load_settings(
    source: str | os.PathLike[str] | Mapping[str, Any] | Settings, *, offline: bool = False
) -> Settings:
    """Read a YAML file or a dict of the same shape. Raises one SettingsError for all problems.

    `offline` is for work that needs the control table alone. It passes over the sections that
    hold secrets, and the data checks, which import code.
    """
    if isinstance(source, Settings):
        return source
    document = from_mapping(source) if isinstance(source, Mapping) else from_file(source)
    if offline and isinstance(document.data, dict):
        document.data |= {"source": {"host": "offline.invalid"}, "notifications": None}
        _drop_checks(document.data.get("data_retrieval"))
    references = References(document.folder)
    problems = list(_expand_references(document.data, references))
    suspects = {_key_of(problem.place) for problem in problems}
    guesses: set[str] = set()

    # A section's cross-checks run only once its values are valid, so bad values are taken out
    # and the rest is tried again. What their absence alone causes is not reported.
    while True:
        removed = [_remove(document.data, problem.place) for problem in problems]
        try:
            settings = Settings.model_validate(document.data, context=references)
        except ValidationError as error:
            errors = error.errors(include_url=False)
        else:
            if problems or document.flaws:
                break
            return settings

        guesses |= {guess for error in errors for guess in _meant(error)}
        found = [
            problem
            for error in errors
            if not (error["type"] == "missing" and error["loc"][-1] in guesses)
            for problem in _explain(error)
            if problem not in problems
            and not _follows_from(problem, problems, suspects | {*guesses}, error)
        ]
        suspects |= guesses | {
            _key_of(error["loc"]) for error in errors if not _is_cross_check(error)
        }
        problems += found
        if not found and not any(removed):
            break
    raise _report(document, problems)


def _drop_checks(section: Any) -> None:
    if isinstance(section, list):
        for item in section:
            _drop_checks(item)
    elif isinstance(section, dict):
        for key in ("model", "expectations", "children"):
            section.pop(key, None)
        _drop_checks([section.get("databases"), section.get("tables")])


def _expand_references(data: Any, references: References) -> Iterator[Problem]:
    def walk(holder: Any, key: str | int, place: Place) -> Iterator[Problem]:
        value = holder[key]
        if isinstance(value, dict | list):
            for inner in value if isinstance(value, dict) else range(len(value)):
                yield from walk(value, inner, (*place, inner))
        elif isinstance(value, str):
            try:
                holder[key] = references.expand(value, _REFERENCE_KINDS[str(place[0])])
            except ValueError as error:
                yield Problem(place, str(error))

    for section in _REFERENCE_KINDS:
        if isinstance(data, dict) and section in data:
            yield from walk(data, section, (section,))


def _explain(error: ErrorDetails) -> Iterator[Problem]:
    """Pydantic's error in our words. No value from under source is ever repeated."""
    place, kind = error["loc"], error["type"]
    context = error.get("ctx", {})
    if isinstance(cause := context.get("error"), Conflicts):
        yield from (Problem(place + each.place, each.message) for each in cause.problems)
    elif cause is not None:
        yield Problem(place, str(cause))
    elif kind == "missing":
        yield Problem(place, "this setting is required.")
    elif place[:1] == ("source",) and len(place) > 1 and error["input"] is None:
        # In {password: a,b} the second half of the password has become a key.
        yield Problem(place[:-1], "a key has no value. Put quotes around a value with a comma.")
    elif kind == "extra_forbidden" and place[:1] == ("notifications",) and "/" in str(place[-1]):
        yield Problem(place[:-1], "a URL stands where a key should. Write url: before it.")
    elif kind == "extra_forbidden":
        yield Problem(place, f"unknown setting. {_advise_on_key(place)}")
    elif kind == "literal_error":
        choices, value = re.findall(r"'(\w+)'", context["expected"]), str(error["input"])
        yield Problem(place, f"{value[:60]} is not valid. {offer(value, choices)}")
    else:
        expected = [text for starts, text in _EXPECTED.items() if kind.startswith(starts)]
        message = f"expected {expected[0]}" if expected else error["msg"].replace("Input", "it")
        yield Problem(place, f"{message}.")


def _advise_on_key(place: Place) -> str:
    key = str(place[-1])
    homes = [name or "no section" for name, model in _SECTIONS.items() if key in model.valid_keys()]
    if homes:
        return f"It belongs under {' or '.join(homes)}: check its indentation."
    if "\xa0" in key:
        return "It has a no-break space; use plain spaces."
    valid = _SECTIONS[_key_of(place[:-1])].valid_keys()
    return "".join(f"Did you mean {k}?" for k in nearest(key, valid)) or offer(key, valid)


def _meant(error: ErrorDetails) -> tuple[str, ...]:
    if error["type"] != "extra_forbidden":
        return ()
    return nearest(str(error["loc"][-1]), _SECTIONS[_key_of(error["loc"][:-1])].valid_keys())


def _is_cross_check(error: ErrorDetails) -> bool:
    return error["type"] == "value_error" and _key_of(error["loc"]) in _SECTIONS


def _follows_from(
    problem: Problem, known: list[Problem], suspects: set[str], error: ErrorDetails
) -> bool:
    if error["type"] == "missing":
        return any(each.place[: len(problem.place)] == problem.place for each in known)
    return _is_cross_check(error) and not suspects.isdisjoint(re.findall(r"\w+", problem.message))


def _key_of(place: Place) -> str:
    return next((step for step in reversed(place) if isinstance(step, str)), "")


def _remove(data: Any, place: Place) -> bool:
    """Take out the setting that holds a bad value, unless it is a whole section."""
    with suppress(LookupError, TypeError):
        for step in place:
            if isinstance(data, dict) and not (step in _SECTIONS and step in data):
                del data[step]
                return True
            data = data[step]
    return False


def _report(document: Document, problems: list[Problem]) -> SettingsError:
    def label(place: Place) -> str:
        # A line number finds the table; without one, it takes the whole way there.
        if document.lines and place[:1] == ("data_retrieval",):
            return _key_of(place)
        return "".join(f"[{s}]" if isinstance(s, int) else f".{s}" for s in place)[1:]

    lines = document.flaws + [
        (document.line_of(each.place), f"{label(each.place)}: {each.message}".removeprefix(": "))
        for each in problems
    ]
    lines.sort(key=lambda line: line[0])
    return SettingsError([document.cite(*line) for line in dict.fromkeys(lines)])
