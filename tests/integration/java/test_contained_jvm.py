"""A JVM in a container, which has other paths and other ids for its threads."""

import json

import pytest

import ncai
from support import checksum, java
from support.checksum import CALLS, FILE
from support.cli import succeeds
from support.containers import Container, bind, sidecar

pytestmark = pytest.mark.heavy

JDK = 21


@pytest.fixture(scope="module")
def container(tmp_path_factory):
    """Neither its JDK nor its program is at a path that the server has."""
    prefix, library = java.home(JDK).parents[1], java.jni_library("checksum")
    mounts = [bind(each) for each in ("/usr", "/lib", "/lib64")]
    mounts += [bind(prefix, "/inside/jdk"), bind(java.classes("Checksum"), "/inside/classes")]
    mounts += [bind(library, "/inside/libchecksum.so")]
    argv = ["/inside/jdk/lib/jvm/bin/java", *java.SMALL, "-cp", "/inside/classes", "shop.Checksum"]
    with Container(
        tmp_path_factory.mktemp("root"),
        [*argv, "/inside/libchecksum.so"],
        uid=1000,
        mounts=mounts,
        cgroup="docker-{id}.scope",
        ready=None,
    ) as container:
        assert container.process.stdout.readline() == "ready\n", container.log
        yield container


def debug(address, container, pid):
    with ncai.connect(address) as client, client.attach(pid) as target:
        target.break_at("Java_shop_Checksum_weigh")
        container.process.stdin.write("a\n")
        container.process.stdin.flush()
        thread = target.run().thread
        stack = thread.stack()
        assert [frame.function for frame in stack if frame.function in CALLS] == CALLS
        assert not stack.truncated
        assert (stack.managed[1].file, stack.managed[1].line) == (FILE, checksum.line("weigh"))
        assert (thread.info().name, thread.info().kind) == ("main", "managed")
    assert container.process.stdout.readline() == f"{2 * ord('a')}\n"


def check_dump(*arguments):
    threads = json.loads(succeeds("stack", "--json", *arguments))["threads"]
    [main] = [each for each in threads if each["name"] == "main"]
    managed = [frame["function"] for frame in main["frames"] if frame["managedDepth"] >= 0]
    assert (managed[-1], main["truncated"]) == ("shop.Checksum.main", False)


def test_from_the_host(server, container):
    check_dump("--container", container.id, "--server", server.address)
    debug(server.address, container, container.pid)


def test_from_a_sidecar(container):
    with sidecar(container) as beside:
        check_dump(1, "--server", beside.address)
        debug(beside.address, container, 1)
