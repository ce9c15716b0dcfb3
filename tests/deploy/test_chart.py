import json

import pytest
import yaml

from tests.deploy.tools import DEPLOY, documents, run

CHART = DEPLOY / "helm/canary-monitor"
CONTRACT = DEPLOY / "compose/checkout.toml"
LEAST = {
    "image.repository": "example.com/canary-monitor",
    "kafka.servers": r"a:9092\,b:9092",
    "kafka.topic": "requests",
}
EVERYTHING = {
    **LEAST,
    "existingSecret": "canary-monitor",
    "kafka.filesSecret": "kafka-ca",
    "env.MONITOR_KAFKA_CA_FILE": "/etc/monitor/kafka/ca.crt",
    "serviceMonitor.enabled": "true",
    "serviceMonitor.labels.release": "prometheus",
    "prometheusRule.enabled": "true",
    "dashboard.enabled": "true",
}


def flags(values):
    return [
        f"--set-file=contracts.checkout={CONTRACT}",
        *(f"--set={k}={values[k]}" for k in values),
    ]


def render(values):
    rendered = yaml.safe_load_all(run("helm", "template", "watch", CHART, *flags(values)))
    return {f"{each['kind']}/{each['metadata']['name']}": each for each in rendered}


@pytest.mark.parametrize("values", [LEAST, EVERYTHING])
def test_lint(values):
    assert "0 chart(s) failed" in run("helm", "lint", "--strict", CHART, *flags(values))


def test_one_decider_with_a_volume_probes_and_no_root():
    objects = render(LEAST)
    assert objects.keys() == {"ConfigMap/watch-contracts", "Service/watch", "StatefulSet/watch"}
    workload = objects["StatefulSet/watch"]["spec"]
    pod = workload["template"]["spec"]
    (container,) = pod["containers"]

    assert workload["replicas"] == 1
    assert container["args"] == [
        "run",
        "/etc/monitor/contracts/checkout.toml",
        "--kafka=a:9092,b:9092",
        "--topic=requests",
        "--state=/var/lib/monitor/state",
        "--listen=0.0.0.0:9747",
    ]
    assert objects["ConfigMap/watch-contracts"]["data"] == {"checkout.toml": CONTRACT.read_text()}
    assert workload["volumeClaimTemplates"][0]["metadata"]["name"] == "state"
    assert {"name": "state", "mountPath": "/var/lib/monitor"} in container["volumeMounts"]
    assert container["livenessProbe"]["httpGet"]["path"] == "/healthz"
    assert container["readinessProbe"]["httpGet"]["path"] == "/readyz"
    assert f"\nUSER {pod['securityContext']['runAsUser']}\n" in (DEPLOY / "Dockerfile").read_text()
    assert pod["securityContext"]["runAsNonRoot"]
    selector = objects["Service/watch"]["spec"]["selector"]
    assert selector.items() <= workload["template"]["metadata"]["labels"].items()


def test_secrets_scraping_rules_and_dashboard():
    objects = render(EVERYTHING)
    pod = objects["StatefulSet/watch"]["spec"]["template"]["spec"]
    scraping = objects["ServiceMonitor/watch"]
    dashboard = objects["ConfigMap/watch-dashboard"]["data"]["canary-monitor.json"]

    assert pod["containers"][0]["envFrom"] == [{"secretRef": {"name": "canary-monitor"}}]
    assert {"name": "kafka", "secret": {"secretName": "kafka-ca"}} in pod["volumes"]
    assert scraping["metadata"]["labels"]["release"] == "prometheus"
    selector = scraping["spec"]["selector"]["matchLabels"]
    assert selector.items() <= objects["Service/watch"]["metadata"]["labels"].items()
    assert [objects["PrometheusRule/watch"]["spec"]] == documents(DEPLOY / "prometheus/alerts.yml")
    assert json.loads(dashboard) == json.loads((DEPLOY / "grafana/dashboard.json").read_text())


@pytest.mark.parametrize("key", LEAST)
def test_a_value_that_is_needed_is_named(key):
    with pytest.raises(AssertionError, match=f"set {key}"):
        render({**LEAST, key: ""})
