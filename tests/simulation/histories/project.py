"""The files of a commit. JSON is YAML too."""

import json

from tests.simulation.histories.model import CLUSTER, STACK, Commit


def project_files(commit: Commit) -> dict[str, str]:
    pool = {
        "apiVersion": "tide.katalyst.kubewharf.io/v1alpha1",
        "kind": "TideNodePool",
        "metadata": {"name": commit.pool},
        "spec": {"nodeConfigs": {"nodeSelector": {"pool": "general"}}},
    }
    cluster = {"manifests": ["pool.yaml"]}
    files = {f"stacks/{STACK}/pool.yaml": pool}
    if commit.has_mid:
        cluster["manifests"].append("mid.yaml")
        files[f"stacks/{STACK}/mid.yaml"] = _mid_settings()
    if commit.has_prometheus:
        cluster["prometheus"] = {"url": "http://prometheus.invalid"}
    if commit.violates_policy:
        files[f"policy/{STACK}.yaml"] = {"minOnlineReserve": "50%"}
    fleet = {"clustres" if commit.is_broken else "clusters": {CLUSTER: cluster}, "tide": commit.rails}
    files[f"stacks/{STACK}/fleet.yaml"] = fleet
    return {name: json.dumps(content) for name, content in files.items()}


def _mid_settings() -> dict:
    settings = {"enable": True, "degradeTimeMinutes": 1440}
    return {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": "slo-controller-config"},
        "data": {"colocation-config": json.dumps(settings)},
    }
