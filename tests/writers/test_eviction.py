import pytest

from slackwater.writers.eviction import Replacements
from testkit.objects import NOW, pod, state_of

OLD = [pod("web-1", "n1"), pod("web-2", "n2")]


@pytest.fixture
def replacements():
    """After the eviction of web-1."""
    replacements, state = Replacements(), state_of(OLD)
    replacements.observe(state, NOW)
    replacements.expect(state.pods[0])
    return replacements


def starting(name, node):
    item = pod(name, node, phase="Pending")
    item["status"]["conditions"] = []
    return item


@pytest.mark.parametrize(
    ("new", "pending"),
    [
        ([], ["shop/web-1 has not been replaced"]),
        ([pod("other-1", "n2")], ["shop/web-1 has not been replaced"]),
        ([pod("web-3")], ["shop/web-3, which replaces shop/web-1, cannot be scheduled"]),
        ([starting("web-3", "n2")], ["shop/web-3, which replaces shop/web-1, has not become ready"]),
        ([pod("web-3", "n2", terminating=True)], ["shop/web-1 has not been replaced"]),
        ([pod("web-3", "n2")], []),
        ([pod("web-3", "n2", phase="Succeeded")], []),
    ],
)
def test_only_a_new_pod_of_the_same_controller_that_runs_settles_an_eviction(replacements, new, pending):
    replacements.observe(state_of([OLD[1], *new]), NOW)

    assert list(map(str, replacements.pending)) == pending


def test_a_replacement_that_is_yet_to_be_created_takes_room(replacements):
    state = state_of([pod("web-1", "n1", terminating=True), OLD[1]])
    replacements.observe(state, NOW)

    (placeholder,) = replacements.with_placeholders(state).pods_on("")

    assert placeholder.spec.containers == state.pods[0].spec.containers
    assert placeholder.metadata.deletion_timestamp is None


def test_the_last_ready_pod_waits_for_a_replacement(replacements):
    last = state_of(OLD).pods[1]
    assert replacements.is_last_ready(last)

    replacements.observe(state_of([OLD[1], pod("web-3", "n3")]), NOW)

    assert not replacements.is_last_ready(last)
