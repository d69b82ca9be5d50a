"""A first load by dlt with connectorx. Usage: dlt_load.py URL TABLE FOLDER FORMAT"""

import sys

import connectorx
import dlt


def main(url: str, table: str, folder: str, format_: str) -> None:
    # Not through dlt's sql_table, whose reflection needs views that the sandbox lacks.
    query = f"SELECT * FROM dbo.{table}"
    rows = connectorx.read_sql(f"{url}?encrypt=DANGER_PLAINTEXT", query, return_type="arrow")
    destination = dlt.destinations.filesystem(folder)
    pipeline = dlt.pipeline("load", f"{folder}/work", destination=destination, dataset_name="raw")
    info = pipeline.run(rows, table_name=table, table_format=format_)
    info.raise_on_failed_jobs()


if __name__ == "__main__":
    main(*sys.argv[1:])
