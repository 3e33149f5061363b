import json
import re
import subprocess
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator
from referencing import Registry, Resource

from slackwater.declaration.yaml.documents import read_documents
from slackwater.scaffold import installation
from slackwater.scaffold.installation import Origin

STACK_FILES = ("stacks/*/*.yaml", "policy/demo.yaml")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and ".venv" not in path.parts}


def test_a_new_repository_is_valid_and_a_second_init_changes_nothing(offline):
    result = offline.run("init", "new repo")
    before = contents(offline.path)

    assert (result.code, result.out.splitlines()[:2]) == (0, ["cd 'new repo'", "slackwater sandbox up"])
    assert offline.run("validate", "-C", offline.path / "new repo").out.startswith("Stack demo is valid")
    assert "kept" not in offline.run("init", "new repo").err
    assert contents(offline.path) == before


def test_the_users_files_are_kept_and_named(offline):
    for name in ("README.md", ".gitignore", "requirements.txt", "deploy/rbac.yaml", ".venv/mine"):
        offline.write(name, "mine")
    (offline.path / "schemas").mkdir()
    (offline.path / "schemas/fleet.json").symlink_to(offline.path / "elsewhere")
    before = contents(offline.path)

    result = offline.run("init")

    assert before.items() < contents(offline.path).items()
    assert result.err.count("kept your") == 5
    assert "Pulumi needs Slackwater in your .venv" in result.err
    assert not any((offline.path / name).exists() for name in ("elsewhere", "stacks/demo", ".venv/bin"))


@pytest.mark.parametrize(
    ("file", "arguments", "message"),
    [
        ("Pulumi.yaml", [], "Pulumi.yaml belongs to another program"),
        ("__main__.py", [], "__main__.py belongs to another program"),
        ("deploy", [], "deploy is not a folder"),
        ("notes", ["notes"], "notes is not a folder"),
        ("notes", ["--stack", "../up"], "a stack's name is"),
        ("notes", ["--from-cluster", "east"], "stacks/prod exists"),
        ("kubeconfig", ["--from-cluster", "east", "new"], "kubeconfig"),
    ],
)
def test_a_refusal_writes_nothing(offline, monkeypatch, file, arguments, message):
    monkeypatch.setenv("KUBECONFIG", str(offline.path / "kubeconfig"))
    offline.write(file, "name: other")
    before = sorted(offline.path.rglob("*"))

    result = offline.run("init", *arguments)

    assert (result.code, sorted(offline.path.rglob("*"))) == (1, before)
    assert message in result.err


def test_the_environment_borrows_this_installation_and_can_be_deleted_safely(offline):
    offline.run("init", "new")

    subprocess.run([offline.path / "new/.venv/bin/python", "-I", "-c", "import pip, slackwater"], check=True)
    assert not (offline.path / "new/.venv").is_symlink()
    assert (offline.path / "new/.venv/bin/pulumi-resource-slackwater").exists()


@pytest.mark.parametrize(
    ("recorded", "requirements", "warns"),
    [
        (Origin("https://example.com/s.whl"), ["slackwater @ https://example.com/s.whl"], False),
        (Origin("file:///src", subdirectory="a"), ["slackwater @ file:///src#subdirectory=a"], True),
        (None, [], True),
    ],
)
def test_the_requirements_never_hold_a_bare_name(offline, monkeypatch, recorded, requirements, warns):
    monkeypatch.setattr(installation, "origin", lambda: recorded)

    result = offline.run("init")

    assert [line for line in Path("requirements.txt").read_text().splitlines() if line[0] != "#"] == requirements
    assert ("no address that CI can install" in result.err) == warns


def test_an_editor_finds_each_files_schema_which_accepts_it_and_catches_a_typo(offline):
    offline.run("init", "new")
    project = offline.path / "new"
    schemas = {path.name: json.loads(path.read_text()) for path in project.glob("schemas/*.json")}
    registry = Registry().with_resources((name, Resource.from_contents(each)) for name, each in schemas.items())
    files = [file for pattern in STACK_FILES for file in project.glob(pattern)]

    assert len(files) >= 6
    for file in files:
        schema = file.parent / re.match(r"# yaml-language-server: \$schema=(.*)", file.read_text())[1]
        validator = Draft202012Validator(json.loads(schema.read_text()), registry=registry)
        for document in read_documents(file):
            assert validator.is_valid(document.data), file
            # The example's Job is for kubectl, and no part of the stack.
            assert validator.is_valid(document.data | {"sepc": {}}) == (document.kind == "Job"), file
