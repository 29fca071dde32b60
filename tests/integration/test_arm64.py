"""Run control, stacks, safety and Yama on a real arm64 kernel."""

import re

import pytest

from support.arm64 import guest, suite

pytestmark = [
    pytest.mark.heavy,
    pytest.mark.only_on("x86_64", reason="the guest's compilers run on it"),
    pytest.mark.timeout(2 * 3600),
]


def test_a_command_runs_on_a_cpu_with_sve_and_signed_pointers_and_its_status_comes_back(tmp_path):
    with (tmp_path / "console").open("wb") as console:
        status = guest.run("uname -m; cat /proc/cpuinfo; exit 7", output=console)
    said = (tmp_path / "console").read_text(errors="replace")
    assert status == 7, said
    assert {"aarch64", "sve", "paca"} <= set(said.split())


def test_the_most_telling_tests_pass_in_the_guest(tmp_path):
    with (tmp_path / "console").open("wb") as console:
        status = guest.run_pytest(["-v", "--tb=short", *suite.QUICK], output=console)
    said = (tmp_path / "console").read_text(errors="replace")
    assert status == 0, said
    ran = set(re.findall(r"^(\S+\.py)::.* PASSED", said, re.MULTILINE))
    assert ran == {each.partition("::")[0] for each in suite.QUICK}, said
