"""The alert rules and the dashboard's queries, as Prometheus' own tool reads them."""

import json
import subprocess
from pathlib import Path

import pytest
import yaml

from tests.support import program
from tests.support.kube import CHART, helm

pytestmark = pytest.mark.slow

CASES = Path(__file__).with_name("alerts.test.yaml")


def promtool(*arguments):
    result = subprocess.run([program("promtool"), *arguments], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_each_rule_fires_when_it_should():
    promtool("test", "rules", CASES)
    (group,) = yaml.safe_load((CHART / "files/alerts.yaml").read_text())["groups"]
    tests = yaml.safe_load(CASES.read_text())["tests"]
    tested = {case["alertname"] for each in tests for case in each["alert_rule_test"]}
    assert tested == {rule["alert"] for rule in group["rules"]}


def test_the_charts_rules_keep_to_its_namespace_and_its_dashboard_parses(tmp_path):
    values = "--set=image=images.test/cpu:1,prometheus.operator=true,grafana.dashboard=true"
    objects = list(yaml.safe_load_all(helm("template", CHART, "-nkubeflow", values).stdout))
    (spec,) = (each["spec"] for each in objects if each["kind"] == "PrometheusRule")
    rules = spec["groups"][0]["rules"]
    assert all('namespace="kubeflow"' in rule["expr"] for rule in rules)
    (found,) = (each for each in objects if each["metadata"]["name"] == "sparring-dashboard")
    for panel in json.loads(found["data"]["sparring.json"])["panels"]:
        rules += [{"record": "panel", "expr": target["expr"]} for target in panel["targets"]]
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump(spec))
    promtool("check", "rules", "--lint=none", tmp_path / "rules.yaml")
