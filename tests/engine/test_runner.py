import os
import sys

import psutil
import pytest

from slackwater import toolchain
from slackwater.engine.runner import Engine
from slackwater.errors import SlackwaterError
from testkit.project import eventually

# As Pulumi does, it gives the plugin a process group and pipes of its own.
KILLED_ENGINE = f"""#!{sys.executable}
import os, pathlib, subprocess
plugin = subprocess.Popen(["sleep", "90"], process_group=0, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
pathlib.Path("plugin").write_text(str(plugin.pid))
os.kill(os.getpid(), 9)
"""


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_the_plugins_of_a_killed_engine_are_ended(tmp_path, monkeypatch):
    (tmp_path / "Pulumi.yaml").touch()
    (tmp_path / "pulumi").write_text(KILLED_ENGINE)
    (tmp_path / "pulumi").chmod(0o755)
    monkeypatch.setattr(toolchain, "engine_environment", lambda: {"PATH": f"{tmp_path}:{os.environ['PATH']}"})

    with pytest.raises(SlackwaterError, match="`pulumi stack export` failed"):
        Engine(tmp_path, should_stop=lambda: False).export_state("test")

    assert eventually(lambda: has_ended(int((tmp_path / "plugin").read_text())))
