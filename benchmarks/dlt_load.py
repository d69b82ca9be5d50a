"""A load by dlt with connectorx. Usage: dlt_load.py URL QUERY FOLDER FORMAT_OR_POSTGRES_URL"""

import sys
from pathlib import Path

import connectorx
import dlt


def main(url: str, query: str, folder: str, into: str) -> None:
    # Not through dlt's sql_table, whose reflection needs views that the sandbox lacks.
    rows = connectorx.read_sql(f"{url}?encrypt=DANGER_PLAINTEXT", query, return_type="arrow")
    destination, dataset = dlt.destinations.filesystem(folder), "raw"
    hints = {"table_format": into}
    if into.startswith("postgresql:"):
        destination, dataset = dlt.destinations.postgres(into), Path(folder).name
        hints = {"loader_file_format": "csv", "primary_key": "id"}  # csv goes through COPY.
    if "gone" in rows.column_names:
        hints |= {"write_disposition": "merge", "columns": {"gone": {"hard_delete": True}}}
    pipeline = dlt.pipeline("load", f"{folder}/work", destination=destination, dataset_name=dataset)
    pipeline.run(rows, table_name="t0", **hints).raise_on_failed_jobs()


if __name__ == "__main__":
    main(*sys.argv[1:])
