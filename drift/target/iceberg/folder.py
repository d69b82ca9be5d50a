"""An Iceberg table that is just a folder, with no catalog server."""

import gzip
import json
import os
import re
import threading
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote
from uuid import uuid4

from drift.codes import Code
from drift.errors import TableError
from drift.spark.sql import quote
from drift.target.locate import digest

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

_METADATA = re.compile(r"v(\d+)(\.gz)?\.metadata\.json")
_HINT = "version-hint.text"
_lock = threading.Lock()


def add_catalog(spark: "SparkSession", path: str) -> tuple[str, ...]:
    """Give the session a Hadoop catalog that holds the folder, and return the name's parts."""
    warehouse, _, table = path.replace(os.sep, "/").rpartition("/")
    parts: tuple[str, ...] = (table,)
    # With no namespace, Iceberg takes a table named `history` or `files` for a metadata table.
    above, _, namespace = warehouse.rpartition("/")
    if above and not above.endswith((":", "/")):
        warehouse, parts = above, (namespace, table)
    catalog = f"drift_{digest(warehouse)}"
    key = f"spark.sql.catalog.{catalog}"
    with _lock:
        if spark.conf.get(key, None) is None:
            spark.conf.set(f"{key}.type", "hadoop")
            spark.conf.set(f"{key}.warehouse", warehouse)
            spark.conf.set(f"{key}.cache-enabled", "false")
            spark.conf.set(key, "org.apache.iceberg.spark.SparkCatalog")
    return tuple(map(quote, (catalog, *parts)))


def metadata_files(folder: Path) -> dict[int, Path]:
    """By version."""
    try:
        names = os.listdir(folder / "metadata")
    except (FileNotFoundError, NotADirectoryError):
        return {}
    matches = filter(None, map(_METADATA.fullmatch, names))
    return {int(found[1]): folder / "metadata" / found[0] for found in matches}


def newest_metadata(folder: Path) -> Any:
    """None if there is no table."""
    files = metadata_files(folder)
    return parse_metadata(files[max(files)].read_bytes()) if files else None


def parse_metadata(content: bytes) -> Any:
    return json.loads(gzip.decompress(content) if content.startswith(b"\x1f\x8b") else content)


def require_in_place(folder: Path) -> None:
    """Iceberg names every file by its full path. A copy would read and write the original's."""
    location = newest_metadata(folder)["location"]
    spellings = {location, unquote(location)}
    places = (Path(re.sub(r"^file:(//)?", "", each)) for each in spellings)
    if not any(place.exists() and place.samefile(folder) for place in places):
        raise TableError(
            f"The Iceberg table {folder} was written at another place, {location}, and names its "
            "files by their full paths. Nothing was written. Move it back, or make the old folder "
            "a symbolic link to the new one. Or delete this table's folder to load it anew.",
            Code.TARGET_MOVED,
        )


def repair_hint(folder: Path) -> None:
    """Point the hint at the newest version.

    Iceberg writes it after the commit, so a crash can leave it behind. Spark looks past a stale
    hint, but other readers believe it.
    """
    hint = folder / "metadata" / _HINT
    newest = max(metadata_files(folder), default=None)
    with suppress(OSError, ValueError):
        if newest is None or int(hint.read_text()) >= newest:
            return
    # Someone who may only read the table must still be able to look at it.
    with suppress(OSError):
        draft = hint.with_name(f"{uuid4()}-version-hint.temp")
        draft.write_text(str(newest))
        hint.with_name(f".{_HINT}.crc").unlink(missing_ok=True)
        draft.replace(hint)
