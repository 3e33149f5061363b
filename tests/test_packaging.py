"""What each part of the checkout imports, against what it may import and what pyproject.toml declares."""

import ast
import sys
import tomllib
from importlib.metadata import packages_distributions, version
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

CHECKOUT = Path(__file__).parents[1]
REQUIRED = list(map(Requirement, tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]["dependencies"]))


def imported(*folders):
    for file in (file for folder in folders for file in (CHECKOUT / folder).rglob("*.py")):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                modules = [node.module] if isinstance(node, ast.ImportFrom) else [each.name for each in node.names]
                yield from (module.partition(".")[0] for module in modules)


def test_each_imported_package_is_declared_once():
    declared, providers = [canonicalize_name(each.name) for each in REQUIRED], packages_distributions()
    foreign = set(imported("src", "components")) - sys.stdlib_module_names - {"slackwater", "pulumi_slackwater"}

    assert len(declared) == len(set(declared))
    assert {name for name in foreign if set(declared).isdisjoint(map(canonicalize_name, providers[name]))} == set()


@pytest.mark.parametrize(
    ("folder", "forbidden"),
    [("tests", {"benchmarks"}), ("benchmarks", {"tests"}), ("testkit", {"tests", "benchmarks"})],
)
def test_tests_and_benchmarks_share_code_only_through_testkit(folder, forbidden):
    assert forbidden & set(imported(folder)) == set()


def test_no_dependency_is_pinned_to_one_version():
    assert [str(each) for each in REQUIRED if any(rule.operator == "==" for rule in each.specifier)] == []


def test_version_prints_the_installed_one(offline):
    assert offline.run("--version") == (0, f"slackwater {version('slackwater')}\n", "")
