"""A Delta table's log, read from its files: milliseconds, where Spark takes several jobs.

`deltalake` would do, but it refuses tables with features that it cannot read rows of.
"""

import io
import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from pyarrow import fs

from drift.codes import Code
from drift.errors import TableError
from drift.schema.columns import Field
from drift.schema.positions import Revision
from drift.schema.types import spelled
from drift.target.protocol import Description

_COMMIT = re.compile(r"(\d{20})\.json")
_CHECKPOINT = re.compile(r"(\d{20})\.checkpoint\.(?:.+\.)?(?:parquet|json)")
SPELLINGS = {"byte": "tinyint", "short": "smallint", "integer": "int", "long": "bigint"}
_COMPUTED = ("delta.generationExpression", "delta.identity.start", "CURRENT_DEFAULT")


@dataclass(frozen=True)
class State(Description):
    partition_by: tuple[str, ...]
    features: frozenset[str]
    computed: tuple[str, ...] = ()  # generated, identity and default columns, where they show
    location: str | None = None  # where only a catalog's name is known

    @property
    def version(self) -> int:
        return int(self.revision.version)


@dataclass(frozen=True)
class Commit:
    version: int
    operation: str
    parameters: Mapping[str, Any]
    note: str  # the commit's userMetadata
    metrics: Mapping[str, str]

    @staticmethod
    def of(version: int, info: Mapping[str, Any]) -> "Commit":
        """From a `commitInfo` action, or a row of DESCRIBE HISTORY."""
        return Commit(
            version,
            info.get("operation") or "an unnamed operation",
            info.get("operationParameters") or {},
            info.get("userMetadata") or "",
            info.get("operationMetrics") or {},
        )


class FileLog:
    def __init__(self, folder: str, files: fs.FileSystem | None = None) -> None:
        self._folder = f"{folder}/_delta_log"
        self._files = files or fs.LocalFileSystem()

    def state(self) -> State | None:
        commits, checkpoints = self._list(_COMMIT), self._list(_CHECKPOINT)
        versions = sorted({*commits, *checkpoints}, reverse=True)
        if not versions:
            return None
        found: dict[str, Any] = {}
        for version in versions:
            # A checkpoint in several parts may be unfinished, so the commit counts as well.
            for name in (*commits.get(version, ()), *checkpoints.get(version, ())):
                found = self._actions(name, {"metaData", "protocol"} - set(found)) | found
                if len(found) == 2:
                    return _state(versions[0], found["metaData"], found["protocol"])
        raise TableError(
            f"{self._folder} holds no schema. Restore the log, or remove the table.", Code.OTHER
        )

    def commits(self, *, after: int = -1) -> Iterator[Commit]:
        """Those that the log still has, newest first."""
        for version, (name,) in sorted(self._list(_COMMIT).items(), reverse=True):
            if version <= after:
                return
            yield Commit.of(version, self._actions(name, {"commitInfo"}).get("commitInfo", {}))

    def changes_data(self, version: int) -> bool:
        """Whether the commit adds or removes a file for any other reason than to rearrange it."""
        with self._files.open_input_file(f"{self._folder}/{version:020}.json") as file:
            actions = (json.loads(line) for line in io.BufferedReader(file) if line.strip())
            files = filter(None, (each.get("add") or each.get("remove") for each in actions))
            return any(each.get("dataChange", True) for each in files)

    def schemas(self) -> Iterator[tuple[int, int | None, list[dict[str, Any]]]]:
        """Version, time in milliseconds and columns, wherever the log restates the schema."""
        commits, checkpoints = self._list(_COMMIT), self._list(_CHECKPOINT)
        # Once the first commits are cleaned up, a checkpoint alone has the earliest schema.
        start = None if 0 in commits else min(checkpoints, default=None)
        for version, names in sorted(commits.items()):
            found: dict[str, Any] = {}
            for name in (*names, *(checkpoints[version] if version == start else ())):
                found |= self._actions(name, {"metaData", "commitInfo"})
            if "metaData" in found:
                columns = json.loads(found["metaData"]["schemaString"])["fields"]
                yield version, found.get("commitInfo", {}).get("timestamp"), columns

    def _list(self, pattern: re.Pattern[str]) -> dict[int, list[str]]:
        names: dict[int, list[str]] = {}
        for entry in self._files.get_file_info(fs.FileSelector(self._folder, allow_not_found=True)):
            if entry.size and (found := pattern.fullmatch(entry.base_name)):
                names.setdefault(int(found[1]), []).append(entry.base_name)
        return names

    def _actions(self, name: str, kinds: set[str]) -> dict[str, Any]:
        """One action of each of these kinds, if the file has it."""
        found: dict[str, Any] = {}
        with self._files.open_input_file(f"{self._folder}/{name}") as file:
            if name.endswith(".parquet"):
                from pyarrow import parquet

                checkpoint = parquet.ParquetFile(file)
                for kind in kinds & set(checkpoint.schema_arrow.names):
                    for action in checkpoint.read([kind])[kind].drop_null().to_pylist():
                        found[kind] = action
                return found
            keys = [f'"{kind}"'.encode() for kind in kinds]
            for line in io.BufferedReader(file):
                # A commit may list a million files, and those lines need no parsing.
                if any(key in line for key in keys):
                    found |= {k: v for k, v in json.loads(line).items() if k in kinds and v}
                    if len(found) == len(kinds):
                        break
        return found


def _state(version: int, metadata: Mapping[str, Any], protocol: Mapping[str, Any]) -> State:
    columns = json.loads(metadata["schemaString"])["fields"]
    return State(
        revision=Revision(metadata["id"], str(version)),
        fields=tuple(Field(c["name"], spelled(c["type"], SPELLINGS)) for c in columns),
        properties=dict(metadata.get("configuration") or {}),
        partition_by=tuple(metadata.get("partitionColumns") or ()),
        features=frozenset(protocol.get("writerFeatures") or ()),
        computed=tuple(c["name"] for c in columns if is_computed(c.get("metadata") or {})),
    )


def is_computed(metadata: Mapping[str, Any]) -> bool:
    return any(key in metadata for key in _COMPUTED)
