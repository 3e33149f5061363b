"""The files of a commit. JSON is YAML too."""

import json
from pathlib import PurePath

from tests.simulation.applications.histories.manifests import objects_of, password_of, policy
from tests.simulation.applications.histories.model import HOST, Application, Commit
from tests.simulation.cluster.objects import Json
from tests.simulation.cluster.patches import merged
from tests.simulation.histories.model import STACK

Files = dict[str, str | PurePath]
"""A path stands for a link to it."""

FAILED_RENDERS = {"null": "null\n", "separator": "---\n", "empty List": '{"apiVersion":"v1","kind":"List","items":[]}'}
BREAKAGES = ("typo", "typo", "missing submodule", "tag in a Secret", "stringdata", *FAILED_RENDERS)

_POOL = {
    "apiVersion": "tide.katalyst.kubewharf.io/v1alpha1",
    "kind": "TideNodePool",
    "metadata": {"name": "general"},
    "spec": {"nodeConfigs": {"nodeSelector": {"pool": "general"}}},
}


def project_files(commit: Commit, *, with_ignored: bool) -> Files:
    """A working folder has the decrypted files that git ignores. A watcher's checkout does not."""
    files: Files = {"fleet.yaml": json.dumps(_fleet(commit)), "apps/index.yaml": "# One folder for each application.\n"}
    if commit.has_pool:
        files["pool.yaml"] = json.dumps(_POOL)
    for application in commit.applications:
        folder = f"apps/{application.name}"
        if application.layout == "linked":
            files[folder] = PurePath(f"../vendor/{application.name}")
            folder = f"vendor/{application.name}"
        own = _application_files(application, commit, with_ignored=with_ignored)
        files |= {f"{folder}/{name}": text for name, text in own.items()}
    return {f"stacks/{STACK}/{name}": content for name, content in files.items()}


def _fleet(commit: Commit) -> Json:
    clusters = {member.name: {"context": member.context} for member in commit.members}
    if commit.has_pool:
        clusters[commit.members[0].name]["manifests"] = ["pool.yaml"]
    entries = filter(None, map(_entry, commit.applications))
    fleet = {
        "clustres" if commit.breakage == "typo" else "clusters": clusters,
        "workloads": [*entries, "apps"],
        "observeOnly": ["tide", "members"],
    }
    return fleet | ({"host": {"context": HOST}} if commit.has_host else {})


def _entry(application: Application) -> Json | None:
    settings = {"namespace": application.namespace} if application.layout == "entry" else {}
    if application.is_together:
        settings["together"] = True
    return {"path": f"apps/{application.name}", **settings} if settings else None


def _application_files(application: Application, commit: Commit, *, with_ignored: bool) -> dict[str, str]:
    breakage = commit.breakage if commit.broken == application.name else ""
    if breakage == "missing submodule":
        return {".slackwater-missing-submodule": ""}
    if breakage in FAILED_RENDERS:
        return {"release.yaml": FAILED_RENDERS[breakage]}
    objects = [*objects_of(application), policy(application, commit)]
    if application.layout == "entry":
        objects = [merged(item, {"metadata": {"namespace": None}}) for item in objects]
    files = {}
    if application.layout == "ignored":
        secrets = [item for item in objects if item["kind"] == "Secret"]
        objects = [item for item in objects if item not in secrets]
        if secrets and with_ignored:
            files["secret.yaml"] = _text(secrets)
    text = _text(objects)
    if breakage == "stringdata":
        text = text.replace('"stringData"', '"stringdata"')
    if breakage == "tag in a Secret":
        text = text.replace(json.dumps(password_of(application)), f"!!{password_of(application).rpartition('=')[2]} ")
    return files | {"release.yaml": text}


def _text(objects: list[Json]) -> str:
    """A key with nothing after it is how a template writes a value that is not set."""
    return "\n---\n".join(map(json.dumps, objects)).replace('"optional": null', '"optional": ')
