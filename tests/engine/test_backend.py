"""The history of a file backend, laid out as Pulumi lays it out. tests/e2e/test_lasting.py has the engine write one."""

import gzip
import json

import pytest

from slackwater.engine.backend import _OURS, KEPT, Backend, prune_history


@pytest.mark.parametrize(("folder", "suffix"), [("fleet/prod", ""), ("fleet/prod", ".gz"), ("prod", "")])
def test_only_our_own_old_updates_of_this_stack_are_deleted(tmp_path, folder, suffix):
    def record(folder, number, message):
        (place := tmp_path / "the state/.pulumi/history" / folder).mkdir(parents=True, exist_ok=True)
        content = json.dumps({"message": message}).encode()
        names = [
            f"prod-{10**18 + number}.{part}.json{suffix}{more}"
            for part in ("history", "checkpoint")
            for more in ("", ".attrs")
        ]
        for name in names:
            (place / name).write_bytes(gzip.compress(content) if suffix else content)
        return {place / name for name in names}

    (tmp_path / "Pulumi.yaml").write_text("name: fleet")
    others = record(folder, 0, "by hand") | record("fleet/prod-eu", 1, _OURS) | record("other/prod", 1, _OURS)
    ours = [record(folder, number, _OURS) for number in range(1, KEPT + 6)]

    prune_history(Backend(tmp_path, "file://the%20state?metadata=skip"), "prod")

    assert set(tmp_path.rglob("*.json*")) == others.union(*ours[5:])


def test_pulumi_cloud_is_left_alone(tmp_path):
    assert prune_history(Backend(tmp_path, "https://app.pulumi.com/acme"), "prod") is None
