"""The image of docker/, built for arm64 under emulation, where ptrace is not available."""

import json
import subprocess

import pytest

from support import server_image
from support.emulation import emulating

pytestmark = [pytest.mark.heavy, pytest.mark.slow, pytest.mark.timeout(2400)]

LIBRARIES = """
from ncai_server.arch import machines
from ncai_server.symbols.dwarf import libdw
import ncai_server.tracer.loop
print(libdw.available(), next(machines.named("aarch64").disassemble(b"\\xc0\\3_\\xd6", 0, "")).text)
"""


def test_the_image_builds_for_arm64_and_its_server_answers(tmp_path):
    with emulating() as emulated:
        storage = [f"--root={tmp_path}/root", f"--runroot={tmp_path}/run", "--storage-driver=vfs"]
        buildah = [*emulated, "buildah", *storage]

        def output(*arguments):
            return subprocess.check_output([*buildah, *arguments], text=True).strip()

        try:
            image = server_image.build_for_arm64(buildah, emulated)
            assert json.loads(output("inspect", image))["OCIv1"]["architecture"] == "arm64"
            inside = ("run", "--isolation=chroot", output("from", "--pull-never", image), "--")
            hello = json.loads(output(*inside, "ncai", "call", "server.hello"))
            assert hello["arch"] == "aarch64"
            assert output(*inside, "python", "-c", LIBRARIES) == "True ret"
        finally:
            subprocess.run(["rm", "-rf", tmp_path / "root"], check=True)
