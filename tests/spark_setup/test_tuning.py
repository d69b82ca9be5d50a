import pytest

from drift.spark.session import launch_conf

OPTIONS = "spark.driver.extraJavaOptions"


@pytest.fixture
def options(monkeypatch, tmp_path):
    monkeypatch.setenv("SPARK_CONF_DIR", str(tmp_path))
    for name in ("JAVA_TOOL_OPTIONS", "JDK_JAVA_OPTIONS", "_JAVA_OPTIONS", "SPARK_SUBMIT_OPTS"):
        monkeypatch.delenv(name, raising=False)
    return lambda given: launch_conf(given, iceberg=False, verbose=True).get(OPTIONS, "")


@pytest.mark.jvm
def test_a_local_jvm_is_tuned_and_keeps_its_optimising_compiler(options):
    assert "-XX:+UseParallelGC" in options({OPTIONS: "-Duser.timezone=UTC"})
    assert options({OPTIONS: "-Da=b"}).endswith(" -Da=b")
    assert "TieredStopAtLevel" not in options({})
    assert options({"spark.master": "yarn"}) == ""


@pytest.mark.jvm
def test_a_users_jvm_options_stand_alone(options, monkeypatch, tmp_path):
    assert options({OPTIONS: "-XX:+UseG1GC"}) == "-XX:+UseG1GC"
    assert options({"spark.driver.defaultJavaOptions": "-javaagent:apm.jar"}) == ""
    (tmp_path / "spark-env.sh").write_text('# SPARK_SUBMIT_OPTS="-XX:+UseG1GC"')
    assert options({}) != ""
    (tmp_path / "spark-env.sh").write_text('SPARK_SUBMIT_OPTS="-XX:+UseG1GC"')
    assert options({}) == ""
    (tmp_path / "spark-env.sh").unlink()
    monkeypatch.setenv("JAVA_TOOL_OPTIONS", "-XX:+UseSerialGC")
    assert options({}) == ""
