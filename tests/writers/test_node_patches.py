import pytest

from slackwater.kube.api.client import ClusterError
from slackwater.kube.api.read import LIST_FROM
from slackwater.kube.objects import ManagedMetadata
from slackwater.writers import node_patches
from slackwater.writers.node_patches import CachedNode, NodeCache

MANY = [f"n{number}" for number in range(LIST_FROM)]


class Server:
    """Counts reads, and gives a node a new version at each write."""

    def __init__(self):
        self.versions, self.lists, self.gets = dict.fromkeys(MANY, 0), 0, 0
        self.before_answering = lambda: None

    def list(self, kind):
        self.lists += 1
        return [self._copy(name) for name in self.versions]

    def get(self, kind, name):
        self.gets += 1
        return self._copy(name)

    def patched(self, kind, name, patch, *, subresource):
        self.versions[name] += 1
        answer, hook, self.before_answering = self._copy(name), self.before_answering, lambda: None
        hook()
        return answer

    def _copy(self, name):
        return CachedNode(metadata=ManagedMetadata(name=name, resource_version=str(self.versions[name])))


def version(cache):
    return cache.newest("n0").metadata.resource_version


def test_two_writers_share_one_list_and_each_others_answers():
    server = Server()
    roles, mid = NodeCache(server, MANY), NodeCache(server, MANY)

    mid.patch("n0", {})

    assert version(roles) == "1"
    assert (server.lists, server.gets) == (1, 0)


def test_old_copies_are_listed_again(monkeypatch):
    server = Server()
    NodeCache(server, MANY)
    server.versions["n0"] = 7
    monkeypatch.setattr(node_patches, "_SECONDS_FRESH", 0)

    assert version(NodeCache(server, MANY)) == "7"


def test_a_few_nodes_are_always_read_afresh():
    server = Server()
    NodeCache(server, MANY)
    server.versions["n0"] = 7

    assert version(NodeCache(server, ["n0"])) == "7"


def test_an_answer_that_was_overtaken_does_not_hide_the_later_write():
    server = Server()
    roles, mid = NodeCache(server, MANY), NodeCache(server, MANY)
    server.before_answering = lambda: roles.patch("n0", {})

    mid.patch("n0", {})

    assert version(roles) == "2"


def test_a_write_without_an_answer_may_have_been_made():
    def reset():
        raise ClusterError("east", "no answer")

    server = Server()
    cache, server.before_answering = NodeCache(server, MANY), reset

    with pytest.raises(ClusterError):
        cache.patch("n0", {})

    assert version(cache) == "1"
