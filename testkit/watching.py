"""Copies of `slackwater watch` as a test or a benchmark runs them."""

import re
import subprocess
import urllib.request

from prometheus_client.parser import text_string_to_metric_families

from testkit.project import eventually
from testkit.tide_cluster import kill_with_children


class Watch:
    def __init__(self, project, log_file, *arguments, env=None):
        self._log_file = log_file
        with log_file.open("w") as log:
            self.process = project.start("slackwater", "watch", *arguments, stdout=log, env=env)
        self.url = self.says(r"http://\S+")[0]

    @property
    def log(self):
        return self._log_file.read_text()

    def says(self, pattern):
        def found():
            assert self.process.poll() is None, self.log
            return re.search(pattern, self.log)

        return eventually(found, seconds=120)

    def get(self, path):
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(self.url + path) as response:
            return response.read().decode()

    def metric(self, name, **labels):
        samples = (
            sample for family in text_string_to_metric_families(self.get("/metrics")) for sample in family.samples
        )
        return sum(each.value for each in samples if each.name == name and labels.items() <= each.labels.items())

    def wait_for_a_reconcile(self, *, seconds=120):
        before = self.metric("slackwater_last_success_timestamp_seconds")
        eventually(lambda: self.metric("slackwater_last_success_timestamp_seconds") > before, seconds=seconds)

    def stop(self):
        """Returns its exit code."""
        self.process.terminate()
        try:
            return self.process.wait(timeout=90)
        finally:
            self.kill()

    def kill(self):
        if self.process.poll() is None:
            kill_with_children(self.process)


def git(project, *arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
    return subprocess.run(["git", *identity, *arguments], cwd=project.path, check=True, capture_output=True, text=True)


def commit(project):
    git(project, "add", "--all")
    git(project, "commit", "--allow-empty", "--message=Change the fleet")
    return git(project, "rev-parse", "HEAD").stdout.strip()
