"""No platform is at hand, so these hold the files to the product and to each other."""

import json
import re
from importlib.metadata import distribution
from pathlib import Path

import pytest
import yaml
from jsonschema import Draft202012Validator

from drift.config import load_settings
from drift.config.json_schema import json_schema

ROOT = Path(__file__).parents[2]


def read(name):
    return yaml.safe_load((ROOT / "conf" / name).read_text())


def test_the_bundle_calls_our_entry_point_once():
    job = read("databricks/databricks.yml")["resources"]["jobs"]["lakedrift_sync"]
    [task] = job["tasks"]
    wheel = task["python_wheel_task"]

    [entry] = distribution(wheel["package_name"]).entry_points.select(name=wheel["entry_point"])

    assert entry.value == "drift.cli.main:run"
    assert (task["max_retries"], job["max_concurrent_runs"]) == (0, 1)
    assert (ROOT / wheel["parameters"][-1].removeprefix("${workspace.file_path}/")).is_file()


def test_emr_tries_once():
    assert "spark.yarn.maxAppAttempts=1" in read("emr/step.json")[0]["Args"]
    assert read("emr/serverless.json")["retryPolicy"] == {"maxAttempts": 1}


@pytest.mark.parametrize("platform", ["databricks", "emr"])
def test_the_settings_are_valid(platform):
    settings = read(f"{platform}/settings.yaml")
    Draft202012Validator(json_schema()).validate(settings)

    with_values = re.sub(r"\$\{\w+:[^}]+\}", "json://secret", json.dumps(settings))

    assert len(load_settings(json.loads(with_values)).notifications) == 1
