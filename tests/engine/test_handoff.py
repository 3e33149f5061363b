from pathlib import Path

from slackwater.declaration.project import load_declaration
from slackwater.engine.handoff import Handoff, offer, offered
from slackwater.observe.snapshot import load_snapshot
from slackwater.plan.planner import plan
from tests.support.offline import NOW, SECRET, web


def test_the_program_gets_the_values_and_no_file_shows_them(offline, monkeypatch):
    offline.declare(workloads=web(1))
    declaration = load_declaration(offline.path, "prod")
    planned = plan(declaration, load_snapshot(declaration, offline.path / "snapshot"), NOW)

    with offer(Handoff(declaration, planned)) as variables:
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        (file,) = Path(variables["SLACKWATER_HANDOFF"]).parent.iterdir()

        assert SECRET.encode() not in file.read_bytes()
        assert SECRET in str(offered().declaration.workloads[0].manifest)
