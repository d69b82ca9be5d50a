"""The names of targets, and of the tables beside them."""

import hashlib
import re
from collections.abc import Callable

from drift.config.locations import is_path
from drift.config.postgres import LONGEST_NAME
from drift.config.settings import Output
from drift.config.templates import FIELD, FIELDS, snake_case
from drift.state.model import Identity

# Special in a path, a URI or a Hadoop glob. Delta reads `@v1` as time travel, Spark `a=b` as a
# partition, and a name of dots alone would leave the folder.
_UNSAFE = re.compile(r'[\x00-\x1f\x7f/\\:*?"<>|\[\]{}#%^`@=;]|^\.|[. ]$')
SCRATCH = "lakedrift_scratch"
_LONGEST_FOLDER = 240  # bytes, which leaves room for the hash


def target_name(output: Output, origin: tuple[str, ...], destination: str | None) -> str:
    """The path or the catalog name for a (database, schema, table)."""
    parts = tuple(map(snake_case, origin)) if output.naming == "snake_case" else origin
    own = output.table_name and _filled(output.table_name, parts)
    return _name(output, parts, destination or own or "", is_destination=bool(destination))


def a_target(output: Output) -> str:
    """A name that some table might get, for a look at the place."""
    return target_name(output, FIELDS, None)


def plain_name(output: Output, origin: tuple[str, ...], destination: str | None) -> str:
    """The same with no `table_name` and no `naming`. While it stays, a table keeps its target."""
    return _name(output, origin, destination or "", is_destination=bool(destination))


def _filled(template: str, parts: tuple[str, ...], spell: Callable[[str], str] = str) -> str:
    values = dict(zip(FIELDS, (*parts[:1] * 2, *parts)[-3:], strict=True))
    return FIELD.sub(lambda field: spell(values[field[1].lower()]), template)


def _name(output: Output, parts: tuple[str, ...], own: str, *, is_destination: bool) -> str:
    if output.path:
        folder = _folder(own or ".".join(parts))
        # Spark hides a folder that starts with _, and the control table has such a name.
        is_hidden = own.startswith("_")
        return f"{output.path.removesuffix('/')}/{'x' * is_hidden}{folder}"
    wanted, schema = own or "_".join(parts), _filled(output.schema_name or "", parts, identifier)
    if is_destination and "." in own and not output.catalog:
        schema, _, wanted = own.partition(".")
    return _fitted(".".join(filter(None, (output.catalog, schema, identifier(wanted)))))


def identifier(name: str) -> str:
    plain = re.sub(r"[^a-z0-9_]", "_", name := name.lower())
    # Names in another script would otherwise differ in their length alone.
    return plain if name.isascii() else f"{plain}_{digest(name)}"


def _fitted(name: str) -> str:
    """Only PostgreSQL's names have two parts. It would cut a long one, and so mix up two tables."""
    schema, *rest = name.split(".")
    return f"{schema}.{shortened(rest[0], LONGEST_NAME)}" if len(rest) == 1 else name


def shortened(name: str, longest: int) -> str:
    """A name of more than `longest` bytes is cut, and ends in a hash of all of it."""
    if len(name.encode()) <= longest:
        return name
    return f"{name.encode()[: longest - 9].decode(errors='ignore')}_{digest(name)}"


def _folder(wanted: str) -> str:
    safe = _UNSAFE.sub("_", wanted).encode()[:_LONGEST_FOLDER].decode(errors="ignore")
    return safe if safe == wanted else f"{safe}_{digest(wanted)}"


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:8]


def related_name(name: str, suffix: str) -> str:
    """The name of a table that belongs to another, such as its child or its quarantine."""
    if is_path(name):
        folder, _, table = name.rpartition("/")
        return f"{folder}/{_folder(f'{table}__{suffix}')}"
    plain = re.sub(r"[^a-z0-9_]", "_", suffix.lower())
    plain += "" if plain == suffix.lower() else f"_{digest(suffix.lower())}"
    return _fitted(f"{name}__{plain}")


def related_stem(name: str) -> str:
    """How the last part of its name begins, and that of all such tables, however they are cut."""
    table = name.rpartition("/" if is_path(name) else ".")[2]
    return table.encode()[: LONGEST_NAME - 9].decode(errors="ignore")


def scratch_id(target: str) -> str:
    return hashlib.sha256(target.encode()).hexdigest()[:20]


def scratch_prefix(target: str) -> str:
    """How the names of a target's scratch tables begin."""
    return f"{SCRATCH}_{scratch_id(target)}_"


def beside(table: Identity, suffix: str) -> str:
    """Each database of a combined target has such tables of its own."""
    return related_name(table.target, "__".join(filter(None, (table.database, suffix))))


def quarantine_name(table: Identity) -> str:
    return beside(table, "quarantine")
