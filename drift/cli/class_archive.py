"""The command that builds the class archive, from the classes that the demo loads."""

import logging
import os
import tempfile
from pathlib import Path

import typer

from drift.cli.common import Json, Verbose, show
from drift.cli.demo import Format, play_story, require_sandbox
from drift.errors import StartError
from drift.spark import class_archive, jars, local_confs, session
from drift.spark.java import find_java

app = typer.Typer()
log = logging.getLogger("drift")


@app.command("class-archive")
def build_class_archive(as_json: Json = False, verbose: Verbose = False) -> int:
    """Build a 250 MB file that makes Spark start sooner."""
    spark, local = jars.installed_spark(), {"spark.master": "local[*]"}
    given = session.default_properties() | local
    if "PYSPARK_GATEWAY_PORT" in os.environ:
        raise StartError("This command starts its own Spark. Run it without spark-submit.")
    if local_confs.is_java_tuned(given, spark):
        raise StartError("A JVM with your -X options or agent gets no class archive. Remove them.")
    conf = session.launch_conf(given, iceberg=False, verbose=verbose)
    archive = class_archive.locate(spark, find_java(spark.version), conf[session.CLASS_PATH])
    if not archive.path.exists():
        require_sandbox()
        archive.path.parent.mkdir(parents=True, exist_ok=True)
        log.info("Building %s. It takes about 250 MB and a few minutes.", archive.path)
        has_iceberg = session.ICEBERG_EXTENSION in conf["spark.sql.extensions"]
        formats = list(Format) if has_iceberg else [Format.delta]
        class_archive.build(archive, _classes_of_the_demo(formats, local, verbose=verbose))
    size = archive.path.stat().st_size
    text = f"The class archive is {archive.path} ({size / 1e6:.0f} MB). Delete it to go without."
    show({"path": archive.path, "bytes": size}, text, as_json=as_json)
    return 0


def _classes_of_the_demo(formats: list[Format], conf: dict[str, str], *, verbose: bool) -> str:
    with tempfile.TemporaryDirectory(prefix="lakedrift-") as folder:
        loaded = Path(folder, "loaded.txt")
        # For so few rows, the optimising compiler costs more than it saves.
        options = f'"-XX:DumpLoadedClassList={loaded}" -XX:TieredStopAtLevel=1 -XX:+UseParallelGC'
        options += " -XX:ReservedCodeCacheSize=256m"
        conf = conf | {session.JAVA_OPTIONS: options}
        session.build_local(iceberg=False, verbose=verbose, conf=conf)
        for format_ in formats:
            play_story(format_, Path(folder, format_), tell=log.debug, verbose=verbose)
        session.stop_jvm()
        return loaded.read_text(encoding="utf-8", errors="replace")
