import pytest

from slackwater.federation.capacity.template import Replica, find_own_pods
from testkit.manifests import deployment
from testkit.objects import controller, deployed, pod, state_of, surged

WEB = {"app": "web"}


def replica_set(name, kind, owner):
    item = controller("ReplicaSet", name)
    item["metadata"]["ownerReferences"] = [{"kind": kind, "name": owner, "controller": True}]
    return item


@pytest.mark.parametrize(
    ("items", "is_own"),
    [
        pytest.param([deployed("web-1", "n1")], True, id="its own"),
        pytest.param([deployed("web-1", "n1", terminating=True)], True, id="terminating"),
        pytest.param([surged(deployed("web-1", "n1"))], True, id="surged"),
        pytest.param([pod("old-1", labels=WEB), replica_set("old", "Deployment", "web")], True, id="adopted"),
        pytest.param([pod("web-1", owner=None)], True, id="no owner listed"),
        pytest.param([deployed("canary-1", labels=WEB)], False, id="another Deployment's"),
        pytest.param([pod("migrate-1", owner="Job", labels=WEB)], False, id="a Job's"),
        pytest.param([pod("web-1", owner="StatefulSet")], False, id="a StatefulSet's of the same name"),
        pytest.param([pod("web-1"), replica_set("web", "Rollout", "web")], False, id="an Argo Rollout's"),
    ],
)
def test_a_pod_that_the_selector_matches_is_not_the_deployments_if_it_has_another_owner(items, is_own):
    found = find_own_pods([Replica("shop/web", deployment())], {"east": state_of(items)})

    assert bool(found["shop/web"]) == is_own
