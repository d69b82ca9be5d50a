"""The names of targets, and of the tables beside them."""

import hashlib
import re

from drift.config.locations import is_path
from drift.config.postgres import LONGEST_NAME
from drift.config.settings import Output

# Special in a path, a URI or a Hadoop glob. Delta reads `@v1` as time travel, Spark `a=b` as a
# partition, and a name of dots alone would leave the folder.
_UNSAFE = re.compile(r'[\x00-\x1f\x7f/\\:*?"<>|\[\]{}#%^`@=;]|^\.|[. ]$')
SCRATCH = "lakedrift_scratch"
_LONGEST_FOLDER = 240  # bytes, which leaves room for the hash


def target_name(output: Output, origin: tuple[str, ...], destination: str | None) -> str:
    """The path or the catalog name for a (database, schema, table)."""
    if output.path:
        return f"{output.path.removesuffix('/')}/{_folder(destination or '.'.join(origin))}"
    wanted, schema = (destination or "_".join(origin)).lower(), output.schema_name
    if destination and "." in destination and not output.catalog:
        schema, _, wanted = destination.partition(".")
        wanted = wanted.lower()
    table = re.sub(r"[^a-z0-9_]", "_", wanted)
    # Names in another script would otherwise differ in their length alone.
    table = table if wanted.isascii() else f"{table}_{digest(wanted)}"
    return _fitted(".".join(filter(None, (output.catalog, schema, table))))


def _fitted(name: str) -> str:
    """Only PostgreSQL's names have two parts. It would cut a long one, and so mix up two tables."""
    schema, *rest = name.split(".")
    if len(rest) != 1 or len(rest[0].encode()) <= LONGEST_NAME:
        return name
    start = rest[0].encode()[: LONGEST_NAME - 9].decode(errors="ignore")
    return f"{schema}.{start}_{digest(rest[0])}"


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


def scratch_id(target: str) -> str:
    return hashlib.sha256(target.encode()).hexdigest()[:20]


def scratch_prefix(target: str) -> str:
    """How the names of a target's scratch tables begin."""
    return f"{SCRATCH}_{scratch_id(target)}_"


def quarantine_name(name: str) -> str:
    return related_name(name, "quarantine")
