"""The manifests against Argo's and Flagger's own schemas."""

from functools import cache

import jsonschema
import pytest
import yaml

from tests.deploy.tools import DEPLOY, ROOT, documents

SCHEMAS = ROOT.parent / "shared/data/schemas"
CRDS = {
    "AnalysisTemplate": "argo-analysis-template-crd.yaml",
    "Rollout": "argo-rollout-crd.yaml",
    "Canary": "flagger-crd.yaml",
}
MANIFESTS = ["argo/analysis", "argo/sticky", "argo/weighted", "flagger/sticky", "flagger/weighted"]


def closed(schema):
    """Kubernetes drops an unknown key in silence, which would hide a misspelt one."""
    if "properties" in schema:
        schema.setdefault("additionalProperties", "x-kubernetes-preserve-unknown-fields" in schema)
    for inner in [*schema.get("properties", {}).values(), *filter(None, [schema.get("items")])]:
        closed(inner)
    return schema


@cache
def validator(kind):
    if not SCHEMAS.exists():
        pytest.skip("Argo's and Flagger's schemas are not beside this checkout")
    crds = yaml.load_all((SCHEMAS / CRDS[kind]).read_text(), yaml.CSafeLoader)
    (spec,) = (crd["spec"] for crd in crds if crd and crd["spec"]["names"]["kind"] == kind)
    version = spec["versions"][0]
    schema = closed(version["schema"]["openAPIV3Schema"])
    schema["properties"]["apiVersion"] = {"enum": [f"{spec['group']}/{version['name']}"]}
    return jsonschema.Draft4Validator(schema)


@pytest.mark.parametrize("name", MANIFESTS)
def test_it_is_valid_and_a_misspelt_key_would_not_be(name):
    for manifest in documents(DEPLOY / f"{name}.yaml"):
        validator(manifest["kind"]).validate(manifest)
        manifest["spec"]["analisys"] = {}
        assert not validator(manifest["kind"]).is_valid(manifest)
