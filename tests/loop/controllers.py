"""Argo Rollouts and Flagger, as far as they act on our manifests and a real monitor's answers.

The rules are those of Argo's `analysis` package and Flagger's `scheduler.go`.
"""

import json
import re
import time

import httpx
import numpy as np

from monitor.assignment.sha256 import buckets
from tests.deploy.tools import DEPLOY, documents, run
from tests.parts.monitor import TOKEN, Monitor

TEMPLATES = {
    template["metadata"]["name"]: template["spec"]
    for template in documents(DEPLOY / "argo/analysis.yaml")
}


class Cluster(Monitor):
    """A monitor that follows a log, and the pods that write it.

    Its contract has the lines that the manifest's opening comment asks for.
    """

    def __init__(self, folder, manifest, *options):
        path, self.events = DEPLOY / manifest, folder / "events.jsonl"
        (self.manifest,) = documents(path)
        lines = re.findall(r"^#   (.+)$", path.read_text(), re.MULTILINE)
        lines += ['name = "checkout"', "rollout.min_duration = 0"]
        lines += ["alpha = 0.001"]  # Where the looks fall differs from run to run.
        lines += ['metrics.error = { kind = "rate", better = "lower", margin.absolute = 0.03 }']
        super().__init__(folder, ["\n".join(lines)], ["--follow", self.events, *options])
        self.rng = np.random.default_rng(8)
        self.weight, self.on_header, self.error_rate = 0, False, 0.02
        self.labels, self.revision = ("old", "new"), 1
        self.shares_served = []

    def serve(self, requests=2_000):
        users = [f"user-{number}" for number in self.rng.integers(50_000, size=requests)]
        share, places = self.weight / 100, self.rng.random(requests)
        if self.on_header:
            published = self.http.get("/v1/experiments/checkout/share").json()
            share, places = published["share"] % 1, np.array(buckets(published["salt"], users))
        canary = places < share
        errors = self.rng.random(requests) < np.where(canary, self.error_rate, 0.02)
        with self.events.open("a") as log:
            for user, arm, error in zip(users, canary.tolist(), errors.tolist(), strict=True):
                event = {
                    "user_id": user,
                    "arm": self.labels[arm],
                    "error": error,
                    "ts": time.time(),
                }
                print(json.dumps(event | ({"share": share} if self.on_header else {})), file=log)
        if share and share not in self.shares_served:
            self.shares_served.append(share)
        time.sleep(0.15)

    def post(self, url, body, headers=None):
        try:
            return httpx.post(url, json=body, headers=headers, trust_env=False, timeout=60)
        except httpx.TransportError:
            return httpx.Response(502)


class Argo:
    def __init__(self, cluster):
        self.cluster, self.strategy = cluster, cluster.manifest["spec"]["strategy"]["canary"]
        self.gates = [
            step["analysis"] for step in self.strategy["steps"] if "-step" in json.dumps(step)
        ]

    def measure(self, analysis, **replaced):
        """One measurement's phase."""
        template = TEMPLATES[analysis["templates"][0]["templateName"]]
        values = {"url": self.cluster.url, "token": TOKEN}
        values |= {each["name"]: self._value(each) for each in analysis["args"]}
        assert values.keys() == {each["name"] for each in template["args"]}
        values |= replaced
        text = re.sub(r"{{args\.(\w+)}}", lambda m: values[m[1]], json.dumps(template["metrics"]))
        (metric,) = json.loads(text)
        web = metric["provider"]["web"]
        headers = {header["key"]: header["value"] for header in web["headers"]}
        answer = self.cluster.post(web["url"], web["jsonBody"], headers)
        if not answer.is_success:
            return "Error"

        def holds(condition):
            return run("argo-condition", condition, stdin=answer.text).strip() == "true"

        if "failureCondition" in metric and holds(metric["failureCondition"]):
            return "Failed"
        if holds(metric["successCondition"]):
            return "Successful"
        return "Inconclusive" if "failureCondition" in metric else "Failed"

    def _value(self, argument):
        match argument:
            case {"valueFrom": {"podTemplateHashValue": side}}:
                return self.cluster.labels[side == "Latest"]
            case {"valueFrom": {"fieldRef": _}}:
                return str(self.cluster.revision)
        return argument["value"]

    def roll_out(self):
        self.cluster.revision += 1
        for step in self.strategy["steps"]:
            self.cluster.weight = step.get("setWeight", self.cluster.weight)
            self.cluster.on_header |= "setHeaderRoute" in step
            for _ in range(100 if "analysis" in step else 0):
                phases = self.measure(self.strategy["analysis"]), self.measure(step["analysis"])
                assert "Error" not in phases, self.cluster.log
                if "Failed" in phases:
                    return "aborted"
                if phases[1] == "Successful":
                    break
                self.cluster.serve()
            else:
                assert "analysis" not in step, self.cluster.report("checkout")["reasons"]
        return "promoted"


class Flagger:
    def __init__(self, cluster):
        self.cluster, self.analysis = cluster, cluster.manifest["spec"]["analysis"]
        self.hooks = {hook["type"]: hook for hook in self.analysis["webhooks"]}
        cluster.labels = ("checkout-primary", "checkout")

    def says_yes(self, kind, phase="Progressing"):
        hook = self.hooks[kind]
        metadata = {k: v.replace("${MONITOR_TOKEN}", TOKEN) for k, v in hook["metadata"].items()}
        body = {"name": "checkout", "namespace": "default", "phase": phase, "checksum": "5d9f7c"}
        url = self.cluster.url + httpx.URL(hook["url"]).path
        return self.cluster.post(url, body | {"metadata": metadata}).status_code <= 202

    def tick(self):
        """One interval. It gives the rollout's end, if that has come."""
        cluster = self.cluster
        if self.says_yes("rollback"):
            return "aborted"
        if not (cluster.weight or cluster.on_header or self.says_yes("pre-rollout")):
            return None
        if "match" in self.analysis:
            routed, cluster.on_header = cluster.on_header, True
            return "promoted" if routed and self.says_yes("confirm-promotion") else None
        if not self.says_yes("confirm-traffic-increase"):
            return None
        if higher := [each for each in self.analysis["stepWeights"] if each > cluster.weight]:
            cluster.weight = higher[0]
            return None
        return "promoted" if self.says_yes("confirm-promotion") else None

    def roll_out(self):
        for _ in range(200):
            if end := self.tick():
                assert self.says_yes("post-rollout", "Succeeded" if end == "promoted" else "Failed")
                return end
            self.cluster.serve()
        raise AssertionError(self.cluster.report("checkout")["reasons"])
