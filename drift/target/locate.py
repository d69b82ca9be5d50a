"""The names of targets, and of the tables beside them."""

import hashlib
import re

from drift.config.locations import is_path
from drift.config.settings import Output

# Special in a path, a URI or a Hadoop glob. Delta reads `@v1` as time travel, Spark `a=b` as a
# partition, and a name of dots alone would leave the folder.
_UNSAFE = re.compile(r'[\x00-\x1f\x7f/\\:*?"<>|\[\]{}#%^`@=;]|^\.|[. ]$')
_LONGEST_FOLDER = 240  # bytes, which leaves room for the hash


def target_name(output: Output, origin: tuple[str, ...], destination: str | None) -> str:
    """The path or the catalog name for a (database, schema, table)."""
    if output.path:
        return f"{output.path.removesuffix('/')}/{_folder(destination or '.'.join(origin))}"
    wanted = (destination or "_".join(origin)).lower()
    table = re.sub(r"[^a-z0-9_]", "_", wanted)
    # Names in another script would otherwise differ in their length alone.
    table = table if wanted.isascii() else f"{table}_{digest(wanted)}"
    return f"{output.catalog}.{output.schema_name}.{table}"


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
    return f"{name}__{plain}" + ("" if plain == suffix.lower() else f"_{digest(suffix.lower())}")


def quarantine_name(name: str) -> str:
    return related_name(name, "quarantine")
