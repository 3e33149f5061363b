"""A project whose commands have only the permissions in the deploy/rbac.yaml that `init` wrote."""

import json

from testkit.project import Project


class WithRoles(Project):
    """Runs what writes as slackwater-apply, and the rest as slackwater-read. Only kubectl has all permissions."""

    def run(self, *command, env=None, **options):
        role = "apply" if command[1] in ("apply", "up", "destroy", "pause", "resume", "reclaim", "doctor") else "read"
        own = {} if command[0] == "kubectl" else {"KUBECONFIG": str(self.path.parent / role)}
        return super().run(*command, env=own | (env or {}), **options)

    def make_roles(self):
        self.kubectl("east", "apply", "-f", "deploy/rbac.yaml")
        config = json.loads(self.kubectl("east", "config", "view", "--raw", "-o", "json").stdout)
        self.tokens = []
        for role in ("read", "apply"):
            self.tokens += self.kubectl(
                "east", "create", "token", f"slackwater-{role}", "-n", "slackwater"
            ).stdout.split()
            config["users"][0]["user"] = {"token": self.tokens[-1]}
            (self.path.parent / role).write_text(json.dumps(config))
