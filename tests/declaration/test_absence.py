"""Files that cannot be seen, or that a failed export has left, never pass for a wish to delete."""

import json
from pathlib import Path

import pytest

from slackwater.declaration.project import load_declaration
from slackwater.declaration.yaml.documents import DeclarationError
from testkit.manifests import manifest


@pytest.fixture
def stack(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "stacks/prod/apps").mkdir(parents=True)
    return tmp_path / "stacks/prod"


def declare(file):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps(manifest("ConfigMap", file.stem, namespace="")))


def names(stack, *workloads):
    (stack / "fleet.yaml").write_text(json.dumps({"clusters": {"east": {}}, "workloads": workloads or ["apps"]}))
    return [f"{found.namespace}/{found.name}" for found in load_declaration(Path(), "prod").objects]


EMPTY = [
    *("null", "~\n", "{}", "[]", "---", "---\n", "---\n# Source: shop/templates/web.yaml\n---\n"),
    *("kind: List\nitems: []", "kind: RoleList\nitems: null", "kind: List\nitems: [{kind: List, items: []}]"),
]


@pytest.mark.parametrize("content", EMPTY)
def test_an_empty_document_is_an_error_unless_it_is_beside_an_object(stack, content):
    file = stack / "apps/a.yaml"
    file.write_text(content)
    with pytest.raises(DeclarationError, match=r"apps/a\.yaml:\d: the file holds no object"):
        names(stack)

    file.write_text(f"{content}\n---\n{json.dumps(manifest('ConfigMap', 'a'))}")
    assert names(stack) == ["shop/a"]


def test_comments_declare_nothing(stack):
    (stack / "apps/a.yaml").write_text("# retired\n")
    assert names(stack) == []


def test_links_are_followed_and_no_folder_is_read_twice(stack):
    declare(stack / "apps/v2/a.yaml")
    declare(stack / "common/b.yaml")
    links = {"apps/current": "v2", "apps/common": "../common", "common/back": "../apps", "apps/up": ".."}
    for name, target in (links | {"apps/README.md": "gone", "apps/.#a.yaml": "gone"}).items():
        (stack / name).symlink_to(target)

    assert names(stack, "apps", {"path": "apps/v2", "namespace": "inner"}) == ["default/b", "inner/a"]


@pytest.mark.parametrize(("name", "target"), [("b.yaml", "gone"), ("b", "gone"), ("v1.2", "gone"), ("b", "b")])
def test_a_link_that_leads_nowhere_is_an_error(stack, name, target):
    declare(stack / "apps/a.yaml")
    (stack / "apps" / name).symlink_to(target)
    with pytest.raises(DeclarationError, match=f"apps/{name}: the link leads nowhere"):
        names(stack)


@pytest.mark.parametrize("order", [1, -1])
def test_an_inner_folders_entry_wins(stack, order):
    declare(stack / "apps/a.yaml")
    declare(stack / "apps/inner/b.yaml")
    entries = [{"path": "apps/inner", "namespace": "inner"}, {"path": "../prod/apps", "namespace": "outer"}]
    assert names(stack, *entries[::order]) == ["inner/b", "outer/a"]
