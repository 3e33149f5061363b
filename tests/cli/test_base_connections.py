"""With `--base`, a change cannot choose where a credential goes."""

import pytest

from slackwater.cli import backtest, inputs
from slackwater.observe.snapshot import load_snapshot
from testkit.objects import node
from testkit.project import pool_manifest
from tests.support.offline import colocation

REVIEWED = {"url": "https://reviewed.invalid", "bearerToken": {"env": "TOKEN"}}
CHANGES = [
    {"url": "https://other.invalid"},
    {"bearerToken": {"env": "OTHER"}},
    {"bearerToken": {"file": "/other"}},
    {"tenant": "other"},
]


def declare(offline, prometheus):
    offline.write("stacks/prod/east.yaml", {"kind": "List", "items": [pool_manifest(), colocation({})]})
    settings = {"prometheus": prometheus, "midSource": "prometheus"} if prometheus else {}
    offline.write("stacks/prod/fleet.yaml", {"clusters": {"east": {"manifests": ["east.yaml"], **settings}}})


@pytest.fixture(params=["plan", "backtest"])
def run(request, offline, monkeypatch):
    """Return the connection that the command reads with, and its output."""
    used = []

    def read_live(declaration, **_):
        used.append(declaration.clusters[0].prometheus)
        return load_snapshot(declaration, offline.path / "snapshot")

    def histories(declaration, *_):
        assert declaration.clusters[0].prometheus == used[-1]
        return {}

    offline.snapshot([node("n1", "online")])
    monkeypatch.setattr(inputs, "read_live", read_live)
    monkeypatch.setattr(backtest, "read_live", read_live)
    monkeypatch.setattr(backtest, "_histories", histories)

    def run():
        result = offline.run(request.param, "--base=HEAD", "--format=markdown")
        assert result.code == 0 or request.param == "backtest", result.err
        return used[-1], result.out + result.err

    return run


def test_a_changed_connection_is_not_used_and_a_changed_selector_is(offline, run):
    declare(offline, REVIEWED)
    offline.commit()
    reviewed, _ = run()
    assert reviewed.url == REVIEWED["url"]
    for change in CHANGES:
        declare(offline, REVIEWED | change)
        used, output = run()
        assert (used, "has changed; the base's is used" in output) == (reviewed, True)

    declare(offline, REVIEWED | {"selector": {"cluster": "east"}})
    used, output = run()
    assert (used.selector, "has changed" in output) == ({"cluster": "east"}, False)


@pytest.mark.parametrize(("base", "warning"), [("clusters: {east: {}}", "is new"), ("clusters: [", "is not asked")])
def test_nothing_is_asked_without_a_connection_in_the_base(offline, run, base, warning):
    offline.write("stacks/prod/fleet.yaml", base)
    offline.commit()
    declare(offline, REVIEWED)

    used, output = run()

    assert (used, warning in output) == (None, True)


def test_an_empty_base_is_an_error(offline):
    offline.commit()
    assert "there is no git revision ''" in offline.on_snapshot("plan", "--base=").err
