from datetime import timedelta

import pytest

from slackwater.tide.model.disruption import Disruptions
from slackwater.tide.model.marks import Moved
from slackwater.tide.replacements import replacements, with_placeholders
from testkit.objects import NOW, deployed, deployment, pod, state_of, surged, unready

WEB = "Deployment shop/web"


def followed(items, *, workload=WEB, replicas=2, seconds_left=60):
    record = Moved(replicas=replicas, deadline=NOW + timedelta(seconds=seconds_left))
    return replacements(Disruptions(state_of(items), now=NOW), {workload: record}, NOW)


@pytest.mark.parametrize(
    ("new", "awaited", "is_under_way"),
    [
        ([], "has not replaced", False),
        ([deployed("other-1", "n2")], "has not replaced", False),
        ([deployed("web-3")], "cannot be scheduled", False),
        ([unready(deployed("web-3", "n2"))], "has not become ready", True),
        ([deployed("web-1", "n1", terminating=30)], "has not replaced", True),
        ([deployed("web-1", "n1", terminating=-60)], "has not replaced", False),
        ([surged(deployed("web-1", "n1"))], "has not replaced", False),
    ],
)
def test_only_an_available_pod_of_the_same_workload_is_a_replacement(new, awaited, is_under_way):
    replacement = followed([deployment("web", 2), deployed("web-2", "n2"), *new])[WEB]

    assert not replacement.is_done
    assert awaited in str(replacement)
    assert replacement.is_under_way == is_under_way


@pytest.mark.parametrize(
    ("wanted", "is_done", "to_be_made"), [(9, False, 2), (3, False, 2), (2, False, 1), (1, True, 0)]
)
def test_no_more_are_awaited_than_it_had_or_still_wants(wanted, is_done, to_be_made):
    items = [deployment("web", wanted), deployed("web-3", "n2")]
    awaited = followed(items, replicas=3)

    assert awaited[WEB].is_done == is_done
    assert len(with_placeholders(state_of(items), awaited).pods_on("")) == to_be_made


def test_a_deleted_workload_is_not_awaited():
    assert followed([])[WEB].is_done


def test_a_jobs_replacement_may_have_succeeded_already():
    items = [pod("work-2", "n2", owner="Job"), pod("work-3", "n2", owner="Job", phase="Succeeded")]

    assert followed(items, workload="Job shop/work")["Job shop/work"].is_done


def test_a_replacement_is_late_after_its_deadline():
    items = [deployment("web", 2), deployed("web-2", "n2"), unready(deployed("web-3", "n2"))]
    replacement = followed(items, seconds_left=-1)[WEB]

    assert (replacement.is_late, replacement.is_under_way) == (True, False)
    assert "has not become ready within 10m" in str(replacement)
