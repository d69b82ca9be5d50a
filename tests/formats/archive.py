"""A lake as an archive that can be unpacked anywhere.

Iceberg's metadata and the control table hold absolute paths. The folder's path is swapped for
another of the same length, so that every length inside a binary file stays true.
"""

import json
import os
import shutil
import subprocess
import tarfile
import zlib
from io import BytesIO
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

PLACEHOLDER = "/lakedrift-fixture".ljust(200, "_")


def folder_in(parent):
    """Where a lake must be, to be packed or unpacked."""
    folder = f"{parent}/lake".ljust(len(PLACEHOLDER), "_")
    assert len(folder.encode()) == len(PLACEHOLDER)
    return Path(folder)


def pack(folder, archive):
    for pattern in ("*.crc", "_lock*", "_claims/*"):
        for file in folder.rglob(pattern):
            file.unlink()
    _relocate(folder, str(folder), PLACEHOLDER)

    def anonymous(member):
        return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)

    with tarfile.open(archive, "w:xz") as tar:
        tar.add(folder, ".", filter=anonymous)


def unpack(archive, folder):
    with tarfile.open(archive) as tar:
        # Delta dates its commits by their files, and refuses to travel to old ones.
        for member in filter(tarfile.TarInfo.isfile, tar):
            (file := folder / member.name).parent.mkdir(parents=True, exist_ok=True)
            with file.open("wb") as copy:
                shutil.copyfileobj(tar.extractfile(member), copy)
    _relocate(folder, PLACEHOLDER, str(folder))


def dump_schema(postgres, schema, file):
    """As plain statements, so that restoring it needs no program of PostgreSQL's."""
    program = shutil.which("pg_dump") or max(Path("/usr/lib/postgresql").glob("*/bin/pg_dump"))
    login = ("-h", postgres.host, "-p", str(postgres.port), "-U", postgres.user, postgres.database)
    command = [program, "--inserts", "--no-owner", "--no-privileges", "-n", schema, *login]
    secret = os.environ | {"PGPASSWORD": postgres.password}
    lines = subprocess.check_output(command, env=secret, text=True).splitlines(keepends=True)
    file.write_text("".join(line for line in lines if not line.startswith(("\\", "--"))))


def restore_schema(postgres, schema, file):
    """A target's record lists the transactions that made its columns, and those are new here."""
    postgres.sql(f"DROP SCHEMA IF EXISTS {schema} CASCADE")
    postgres.sql(file.read_text())
    postgres.sql(f"""
        UPDATE {schema}._drift_tables AS r SET record = jsonb_set(r.record::jsonb, '{{marks}}', (
            SELECT jsonb_agg(attnum || ':' || a.xmin) || to_jsonb('trigger:' || g.xmin)
            FROM pg_attribute AS a WHERE attrelid = g.tgrelid AND attnum > 0))
        FROM pg_trigger AS g WHERE left(encode(g.tgargs, 'escape'), 32) = r.id""")


def _relocate(folder, old, new):
    for file in folder.glob("*/*/metadata/*.avro"):
        file.write_bytes(_avro(file.read_bytes(), old.encode(), new.encode()))
    for file in folder.glob("*/*/metadata/*.json"):
        file.write_bytes(file.read_bytes().replace(old.encode(), new.encode()))
    for commit in folder.glob("*/_drift/_delta_log/*.json"):
        actions = [json.loads(line) for line in commit.read_text().splitlines()]
        for added in (action["add"] for action in actions if "add" in action):
            file = commit.parents[1] / added["path"]
            table = pq.read_table(file)
            rows = [
                {k: v.replace(old, new) if isinstance(v, str) else v for k, v in row.items()}
                for row in table.to_pylist()
            ]
            pq.write_table(pa.Table.from_pylist(rows, table.schema), file)
            added["size"] = file.stat().st_size
            added.pop("stats", None)  # They quote the start of a path.
        commit.write_text("".join(json.dumps(action) + "\n" for action in actions))


def _avro(content, old, new):
    """After the header come blocks: a count, a length, deflated bytes, and the marker."""
    marker = content[-16:]
    header, *blocks = content.split(marker)[:-1]
    parts = [header]
    for block in map(BytesIO, blocks):
        count, _ = _read_number(block), _read_number(block)
        data = zlib.compress(zlib.decompress(block.read(), -15).replace(old, new), wbits=-15)
        parts.append(count + _number(len(data)) + data)
    return b"".join(part + marker for part in parts)


def _read_number(stream):
    found = stream.read(1)
    while found[-1] & 0x80:
        found += stream.read(1)
    return found


def _number(value):
    rest, found = value << 1, b""
    while rest > 0x7F:
        rest, found = rest >> 7, found + bytes([rest & 0x7F | 0x80])
    return found + bytes([rest])
