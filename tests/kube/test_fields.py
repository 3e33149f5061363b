import pytest

from slackwater.kube.fields import paths_in, with_live_field

DECLARED = {
    "metadata": {"annotations": {"a": "1", "a.io/b": "1"}},
    "spec": {"containers": [{"name": "web", "image": "web:1"}, {"name": "log", "image": "log:1"}], "args": ["x", "y"]},
}
LIVE = {
    "metadata": {"annotations": {"a": "2", "a.io/b": "2"}},
    "spec": {"containers": [{"name": "log", "image": "log:2"}, {"name": "web", "image": "web:2"}], "args": ["z"]},
}


def test_a_list_item_is_found_by_its_name_and_not_by_its_place():
    mixed = with_live_field(DECLARED, LIVE, "spec.containers[web].image")

    assert [each["image"] for each in mixed["spec"]["containers"]] == ["web:2", "log:1"]
    assert DECLARED["spec"]["containers"][0]["image"] == "web:1"


def test_a_key_may_have_dots():
    mixed = with_live_field(DECLARED, LIVE, "metadata.annotations.a.io/b")

    assert mixed["metadata"]["annotations"] == {"a": "1", "a.io/b": "2"}


def test_a_field_that_is_not_live_is_left_out():
    assert with_live_field(DECLARED, LIVE, "spec.args[1]")["spec"]["args"] == ["x"]
    assert with_live_field(DECLARED, {}, "metadata.annotations")["metadata"] == {}


@pytest.mark.parametrize("path", list(paths_in(DECLARED)))
def test_an_object_that_is_as_declared_is_not_changed(path):
    assert with_live_field(DECLARED, DECLARED, path) == DECLARED
