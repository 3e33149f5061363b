"""A Pulumi project on a sandbox, driven as a user drives it.

with Sandbox([Cluster("east", nodes=[node("n1")])]) as sandbox:
    project = Project(tmp_path, sandbox, {"fleet.yaml": {"clusters": {"east": {}}}})
    project.up()
"""

import json
import subprocess
import time
from contextlib import contextmanager

from slackwater import scaffold
from slackwater.declaration.project import load_declaration
from slackwater.kube.nodes import NODES
from slackwater.sandbox import start

TIDE = "tide.katalyst.kubewharf.io/"
NO_GUARD_RAILS = {"minOnlineNodes": 1, "headroom": "0%", "surviveNodeLoss": False, "evictSoleReplicas": True}
NO_GUARD_RAILS |= {"cooldown": "0s", "maxDrainsPerRun": "100%"}

_LONGEST_COMMAND = 300


class Project:
    def __init__(self, path, sandbox, files=None, *, stack="test"):
        self.path, self.sandbox, self.stack = path, sandbox, stack
        if not (path / "Pulumi.yaml").exists():
            scaffold.write_program(path)
        for name, content in (files or {}).items():
            self.write(name, content)
        sandbox.select_stack(stack, project_dir=path)

    def write(self, name, content):
        """Put text, one object or a list of objects in a file of the stack."""
        if not isinstance(content, str):
            documents = content if isinstance(content, list) else [content]
            content = "\n---\n".join(json.dumps(document, indent=1) for document in documents)
        file = self.path / "stacks" / self.stack / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(content)

    def start(self, *command, env=None, **options):
        """Start a command in a process group of its own, with both its outputs in `stdout`."""
        options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT} | options
        environment = {**self.sandbox.environment, **(env or {})}
        return subprocess.Popen(command, cwd=self.path, env=environment, text=True, start_new_session=True, **options)

    def run(self, *command, check=True, env=None, input=""):
        """Run a command to its end. `output` on the result is standard output and standard error together."""
        result = subprocess.run(
            [str(word) for word in command],
            cwd=self.path,
            env={**self.sandbox.environment, **(env or {})},
            input=input,
            capture_output=True,
            text=True,
            timeout=_LONGEST_COMMAND,
        )
        result.output = result.stdout + result.stderr
        assert "Traceback" not in result.output, result.output
        assert result.returncode == 0 or not check, result.output
        return result

    def pulumi(self, *arguments, **options):
        return self.run("pulumi", *arguments, "--color=never", "--non-interactive", **options)

    def up(self, **options):
        return self.pulumi("up", "--yes", "--skip-preview", **options)

    def preview(self, *arguments, **options):
        return self.pulumi("preview", "--diff", *arguments, **options)

    def destroy(self, **options):
        return self.pulumi("destroy", "--yes", "--skip-preview", **options)

    def slackwater(self, *arguments, **options):
        return self.run("slackwater", *arguments, **options)

    def plan(self, *arguments, **options):
        return json.loads(self.slackwater("plan", "--no-preview", "--format", "json", *arguments, **options).stdout)

    def kubectl(self, context, *arguments, **options):
        return self.run("kubectl", "--context", context, *arguments, **options)

    def state(self):
        return json.loads(self.pulumi("stack", "export").stdout)["deployment"]


@contextmanager
def example_project(path):
    """The example stack, on a sandbox in its shape."""
    scaffold.write_program(path)
    scaffold.write_example_stack(path)
    with start(load_declaration(path, None), path) as running:
        yield Project(path, running, stack=scaffold.EXAMPLE_STACK)


def pool_manifest(name="general", *, selector=None, **reserve):
    return {
        "apiVersion": f"{TIDE}v1alpha1",
        "kind": "TideNodePool",
        "metadata": {"name": name},
        "spec": {"nodeConfigs": {"nodeSelector": selector or {"pool": name}, "reserve": reserve}},
    }


def nodes_of_type(client, node_type):
    return [node.name for node in client.list(NODES, label_selector=f"{TIDE}node-type={node_type}")]


def eventually(condition, *, seconds=60, every=0.1):
    """The condition's first true value. The limit only keeps a broken test from hanging."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(every)
    return value
