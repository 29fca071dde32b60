"""A program in a container, whose sources only the container has."""

import pytest

from support.containers import Container, image
from support.sources import FILES, project

pytestmark = pytest.mark.heavy


def test_attach_and_launch_in_a_container(open_editor, server, tmp_path):
    sources = {f"/src/of/ncai/test/{name}": tmp_path / name for name in FILES}
    program = project(tmp_path, built_in="/src/of/ncai/test")
    root = image(tmp_path / "root", {"/app": program, **sources})
    with Container(root, ["/app", "wait"], cgroup="{id}") as container:
        there = {"server": server.address, "container": container.id[:12]}
        for request, settings in (("launch", {"program": "/app"}), ("attach", {"pid": 1})):
            editor = open_editor().initialize().start(request, **there, **settings)
            assert editor.break_at("sub/util.c", 2)[0]["verified"]
            editor.call("configurationDone")
            if request == "attach":
                assert editor.pid == container.pid
                container.process.stdin.close()
            editor.stopped()
            source = editor.top["source"]
            assert "presentationHint" not in source
            assert editor.call("source", sourceReference=source["sourceReference"]) == {
                "content": FILES["sub/util.c"]
            }
            assert editor.value("n") == "4"
            assert editor.finish() == 0
