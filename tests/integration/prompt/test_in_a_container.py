import pytest

from support.containers import Container, image
from support.programs import build

pytestmark = pytest.mark.heavy


def test_launching_and_attaching_by_a_containers_id(script, program, tmp_path):
    root = image(tmp_path, {"/app": build("resident", "-g"), "/inside": program})
    with Container(root, ["/app"], cgroup="{id}") as box:
        script(("start", "argc = 1"), ("c", "^total 1530"), argv=("--container", box.id, "/inside"))
        script(("bt", r"main at resident\.c"), verb="attach", argv=("--container", box.id))
