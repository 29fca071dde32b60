"""Few kernels run x32 programs, so the refusal is tested without one."""

import subprocess

from ncai_server.arch import machines


def test_an_x32_program_is_taken_for_neither_x86_64_nor_i386(tmp_path):
    argv = ["gcc", "-mx32", "-c", "-x", "c", "/dev/null", "-o", tmp_path / "x32.o"]
    subprocess.run(argv, check=True)
    header = (tmp_path / "x32.o").read_bytes()[: machines.IDENTIFYING_BYTES]
    assert machines.for_elf(header) is None
    assert "x32" in machines.why_not_live(header)
