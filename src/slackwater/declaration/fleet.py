"""Reads fleet.yaml and the manifests that it lists."""

import os
import re
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from slackwater.declaration.colocation import DEFAULT_EVICTION_PERCENT, Colocation, MidSource, read_colocation
from slackwater.declaration.guard_rails import GuardRails, read_guard_rails
from slackwater.declaration.manifests import with_string_data_encoded
from slackwater.declaration.model import Cluster, Declaration, Part, health_check_period
from slackwater.declaration.pools import Pool, check_pools_together, read_pool
from slackwater.declaration.prometheus import read_prometheus
from slackwater.declaration.units import parse_duration
from slackwater.declaration.workloads import DeclaredObject, WorkloadFile, adoption_names, read_workloads
from slackwater.declaration.yaml.documents import (
    DeclarationError,
    Document,
    Errors,
    Fault,
    KeyPath,
    read_documents,
    read_objects,
    read_text,
)
from slackwater.declaration.yaml.validation import suggestion, validate
from slackwater.kube.fields import is_within, paths_in
from slackwater.kube.workloads import RETAIN_REPLICAS

# Searching the installed packages for this plugin would slow down every command.
_BUILT_IN_PLUGIN = "node.katalyst.kubewharf.io"

MISSING_SUBMODULE = ".slackwater-missing-submodule"
"""The name of a file that a copy of a commit has in place of a submodule's files."""

_IDENTITY = ("apiVersion", "kind", "metadata", "metadata.name", "metadata.namespace")
_MANIFEST_SUFFIXES = (".yaml", ".yml", ".json")
# Any other name may be a folder's, as `v1.2` and `conf.d` are.
_OTHER_FILE_SUFFIXES = (".md", ".rst", ".txt", ".html", ".png", ".svg", ".sh", ".py", ".tpl")
_SUBMODULE_PATH = re.compile(r'^\s*path\s*=\s*"?(.*?)"?\s*$', re.MULTILINE)


def read_fleet(path: Path, *, stack: str, plugin_names: Callable[[], Collection[str]]) -> Declaration:
    """Read and validate a stack, or raise a `DeclarationError`."""
    return _FleetReader(_read_fleet_file(path), path.parent, plugin_names).declaration(stack)


def read_contexts(path: Path) -> list[str]:
    """Read only the clusters' kubeconfig contexts. This works even if a manifest is broken."""
    clusters = _read_fleet_file(path).data["clusters"]
    return [clusters[name].get("context", name) for name in sorted(clusters)]


def _read_fleet_file(path: Path) -> Document:
    documents = read_documents(path)
    if not documents:
        raise DeclarationError(f"{path}:1: the file is empty; it needs at least `clusters`")
    if len(documents) > 1:
        raise documents[1].error((), "fleet.yaml holds one document; put manifests in files of their own")
    document = documents[0].without_nulls()
    if isinstance(document.data, dict) and isinstance(document.data.get("clusters"), dict):
        # `east:` with nothing after it still names a cluster.
        clusters = {name: document.data["clusters"].get(name, {}) for name in documents[0].data["clusters"]}
        document.data["clusters"] = clusters
    validate(document, "fleet")
    return document


@dataclass(frozen=True)
class _FleetReader:
    fleet: Document
    folder: Path
    plugin_names: Callable[[], Collection[str]]
    files: dict[Path, list[Document]] = field(default_factory=dict)
    """Parsed files. Clusters often share manifests, and parsing is slow."""

    def declaration(self, stack: str) -> Declaration:
        written = self.fleet.data
        rails = read_guard_rails(self.fleet, ["tide"], written.get("tide", {}), base=GuardRails())
        clusters = tuple(self._cluster(name, rails) for name in sorted(written["clusters"]))
        self._check_contexts(clusters)
        return Declaration(
            stack=stack,
            clusters=clusters,
            host_context=written.get("host", {}).get("context"),
            objects=self._applications(),
            generated=tuple(sorted(written.get("generated", ()))),
            enable_katalyst_support=written.get("enableKatalystSupport", True),
            cluster_health_check_period=self._health_check_period(),
            observe_only=tuple(part for part in Part if part in written.get("observeOnly", ())),
        )

    def _health_check_period(self) -> float:
        try:
            return health_check_period(parse_duration(self.fleet.data.get("clusterHealthCheckPeriod", "30s")))
        except ValueError as error:
            raise self.fleet.error(["clusterHealthCheckPeriod"], str(error)) from error

    def _cluster(self, name: str, rails: GuardRails) -> Cluster:
        path, written = ["clusters", name], self.fleet.data["clusters"][name]
        for index, plugin in enumerate(written.get("resourcePlugins", ())):
            if plugin != _BUILT_IN_PLUGIN and plugin not in self.plugin_names():
                message = f"no resource plugin {plugin!r} is installed; {suggestion(plugin, self.plugin_names())}"
                raise self.fleet.error([*path, "resourcePlugins", index], message)
        manifests: dict[str | None, list[Document]] = {"TideNodePool": [], "ConfigMap": []}
        for document in self._documents([*path, "manifests"], written.get("manifests", [])):
            if document.kind not in manifests:
                raise document.wrong_kind("a cluster's manifest is a TideNodePool or a ConfigMap")
            manifests[document.kind].append(document)
        source, threshold = MidSource(written.get("midSource", MidSource.KOORDLET)), written.get("midEvictionThreshold")
        if source is MidSource.PROMETHEUS and "prometheus" not in written:
            raise self.fleet.error([*path, "midSource"], "the cluster also needs `prometheus`, with its `url`")
        if threshold and source is MidSource.KOORDLET:
            raise self.fleet.error([*path, "midEvictionThreshold"], "it applies only with `midSource: prometheus`")
        return Cluster(
            name=name,
            context=written.get("context", name),
            labels=written.get("labels", {}),
            resource_plugins=tuple(written.get("resourcePlugins", ())),
            pools=self._pools([*path, "pools"], written.get("pools", {}), manifests["TideNodePool"], rails),
            colocation=_colocation(manifests["ConfigMap"]),
            take_over_mid=written.get("takeOverMid", False),
            prometheus=read_prometheus(self.fleet, [*path, "prometheus"], folder=self.folder)
            if "prometheus" in written
            else None,
            mid_source=source,
            mid_eviction_percent=int(threshold.removesuffix("%")) if threshold else DEFAULT_EVICTION_PERCENT,
        )

    def _pools(
        self, path: KeyPath, overrides: dict[str, Any], documents: list[Document], rails: GuardRails
    ) -> tuple[Pool, ...]:
        declared = [(read_pool(document, rails=rails), document) for document in documents]
        check_pools_together(declared)
        pools = {pool.name: pool for pool, _ in declared}
        for name, written in overrides.items():
            if name not in pools:
                message = f"this cluster's manifests hold no such TideNodePool; {suggestion(name, pools)}"
                raise self.fleet.error([*path, name], message)
            own_rails = read_guard_rails(self.fleet, [*path, name], written, base=rails)
            pools[name] = msgspec.structs.replace(pools[name], rails=own_rails)
        return tuple(pools[name] for name in sorted(pools))

    def _applications(self) -> tuple[DeclaredObject, ...]:
        written, errors = self.fleet.data, Errors()
        files = []
        for file, entry in self._workload_files().items():
            with errors.collecting():
                files.append(WorkloadFile(read_objects(file, last_key_wins=True), entry, _chart_of(file, self.folder)))
        errors.raise_any()
        members = {name: cluster.get("labels", {}) for name, cluster in written["clusters"].items()}
        found = read_workloads(files, members=members, adopt=written.get("adopt", ()))
        keys = (declared.key for declared in found)
        names = {name for key in keys for name in adoption_names(key)} if "adopt" in written else set()
        self.fleet.refuse(
            (["adopt", index], f"no workload {name!r} is declared; {suggestion(name, names)}")
            for index, name in enumerate(written.get("adopt", ()))
            if name not in names
        )
        return tuple(map(self._with_ignored, found)) if self._check_ignored(found) else found

    def _check_ignored(self, found: Iterable[DeclaredObject]) -> bool:
        """Return whether any field is ignored."""
        if not (written := self.fleet.data.get("ignoreFields")):
            return False
        declared = {each.key: each for each in found}
        self.fleet.refuse(fault for key, paths in written.items() for fault in _ignore_faults(key, paths, declared))
        return True

    def _with_ignored(self, declared: DeclaredObject) -> DeclaredObject:
        return msgspec.structs.replace(
            declared, ignored=tuple(map(_as_applied, self.fleet.data["ignoreFields"].get(declared.key, ())))
        )

    def _workload_files(self) -> dict[Path, Document]:
        """Return each file with its entry. A file's own entry wins, and then that of the innermost folder."""
        listed: dict[Path, Document] = {}
        folders: dict[Path, dict[Path, Document]] = {}
        for index, written in enumerate(self.fleet.data.get("workloads", ())):
            path, is_name = ("workloads", index), isinstance(written, str)
            name = written if is_name else written["path"]
            entry = Document({}, "") if is_name else self.fleet.part("workloads", index)
            if not (folder := self.folder / name).is_dir():
                listed[_normalised(self._file(path, name))] = entry
            elif files := _manifests_in(_normalised(folder)):
                folders[_normalised(folder)] = dict.fromkeys(files, entry)
            else:
                # A failed export leaves an empty folder. Accepting it would delete everything that it declared.
                raise self.fleet.error(path, f"the folder {name!r} has no .yaml, .yml or .json file")
        in_folders: dict[Path, Document] = {}
        for folder in sorted(folders, key=lambda folder: len(folder.parts)):
            in_folders |= folders[folder]
        return in_folders | listed

    def _file(self, path: KeyPath, name: str) -> Path:
        if not (file := self.folder / name).is_file():
            nearby = (sibling.name for sibling in self.folder.iterdir() if sibling.name != "fleet.yaml")
            raise self.fleet.error(path, f"there is no file {name!r}; {suggestion(name, nearby)}")
        return file

    def _documents(self, path: KeyPath, names: list[str]) -> list[Document]:
        documents: list[Document] = []
        for index, name in enumerate(names):
            file = self._file([*path, index], name)
            if file not in self.files:
                self.files[file] = read_objects(file)
            documents += self.files[file]
        return documents

    def _check_contexts(self, clusters: tuple[Cluster, ...]) -> None:
        names: dict[str, str] = {}
        for cluster in clusters:
            if (first := names.setdefault(cluster.context, cluster.name)) != cluster.name:
                message = f"the cluster {first!r} has the same context, {cluster.context!r}"
                raise self.fleet.error(["clusters", cluster.name, "context"], message)


def _as_applied(path: str) -> str:
    return "data" + path.removeprefix("stringData") if is_within(path, "stringData") else path


def _ignore_faults(key: str, paths: Iterable[str], declared: Mapping[str, DeclaredObject]) -> Iterator[Fault]:
    if key not in declared:
        yield ["ignoreFields", key], f"no object {key!r} is declared; {suggestion(key, declared)}"
        return
    known = [path for path in paths_in(with_string_data_encoded(declared[key].manifest)) if path not in _IDENTITY]
    for index, path in enumerate(map(_as_applied, paths)):
        if path == "spec.replicas" and declared[key].row.is_divided:
            yield (
                ["ignoreFields", key, index],
                f'to leave the count to others, annotate it with {RETAIN_REPLICAS}: "true"',
            )
        # An override may add the field.
        elif path in _IDENTITY or not (path in known or declared[key].overrides):
            yield (
                ["ignoreFields", key, index],
                f"its manifest has no field {path!r} to ignore; {suggestion(path, known)}",
            )


def _normalised(path: Path) -> Path:
    """Links are kept, since two entries may give one file two namespaces through them."""
    return Path(os.path.normpath(path.absolute()))


def _chart_of(file: Path, stack_folder: Path) -> str:
    """Helm writes a chart to `<chart>/templates`, and its subcharts to `<chart>/charts/<subchart>/templates`."""
    inside = (folder for folder in reversed(file.parents) if not _normalised(stack_folder).is_relative_to(folder))
    return next((str(folder) for folder in inside if (folder / "templates").is_dir()), "")


def _manifests_in(root: Path) -> list[Path]:
    """Follow links, and read each folder once. Whatever may hide a manifest is an error, as that would be deleted."""
    manifests: list[Path] = []
    visited: set[Path] = set()
    waiting = deque([root])
    while waiting:
        folder = waiting.popleft()
        if (real := folder.resolve()) in visited:
            continue
        visited.add(real)
        for path in _visible_entries(folder):
            suffix = path.suffix.lower()
            if not path.exists():
                if suffix not in _OTHER_FILE_SUFFIXES:
                    raise DeclarationError(f"{os.path.relpath(path)}: the link leads nowhere; repair or remove it")
            elif not path.is_dir():
                if suffix in _MANIFEST_SUFFIXES and path.is_file():
                    manifests.append(path)
            elif not path.is_symlink():
                waiting.appendleft(path)
            elif not real.is_relative_to(path.resolve()):
                # Links come last, so that a folder is known by its own name.
                waiting.append(path)
    return sorted(manifests)


def _visible_entries(folder: Path) -> list[Path]:
    """Editors and git keep their own files under names that start with a dot."""
    try:
        names = sorted(path.name for path in folder.iterdir())
        for name in names[:1]:
            # A folder that may be listed but not entered would seem to hold nothing.
            (folder / name).lstat()
    except OSError as error:
        raise DeclarationError(f"{os.path.relpath(folder)}: {error.strerror}") from error
    if MISSING_SUBMODULE in names or (not names and _is_submodule(folder.resolve())):
        remedy = "fetch them with `git submodule update --init --recursive`"
        raise DeclarationError(f"{os.path.relpath(folder)}: the files of this git submodule are missing; {remedy}")
    return [folder / name for name in names if not name.startswith(".")]


def _is_submodule(folder: Path) -> bool:
    for parent in folder.parents:
        if (file := parent / ".gitmodules").is_file():
            paths = _SUBMODULE_PATH.findall(read_text(file, os.path.relpath(file)))
            return folder.relative_to(parent).as_posix() in paths
    return False


def _colocation(documents: list[Document]) -> Colocation | None:
    settings = [read_colocation(document) for document in documents]
    if len(settings) > 1:
        raise documents[1].error((), f"this cluster already has colocation settings, at {documents[0].location()}")
    return settings[0] if settings else None
