"""A first load by dlt with connectorx. Usage: dlt_load.py URL TABLE FOLDER FORMAT"""

import sys

import dlt
from dlt.sources.sql_database import sql_table


def main(url: str, table: str, folder: str, format_: str) -> None:
    rows = sql_table(
        credentials=url.replace("mssql://", "mssql+pymssql://"),
        schema="dbo",
        table=table,
        backend="connectorx",
        backend_kwargs={"conn": f"{url}?encrypt=DANGER_PLAINTEXT"},
    )
    destination = dlt.destinations.filesystem(folder)
    pipeline = dlt.pipeline("load", f"{folder}/work", destination, dataset_name="raw")
    pipeline.run(rows, table_format=format_)


if __name__ == "__main__":
    main(*sys.argv[1:])
