"""The offsets that stacks are read by, against each build's own headers."""

import subprocess

import pytest

from ncai_server.runtimes.cpython.layout import ACTIVE, OWNED_BY_GENERATOR, OWNED_BY_LOOP, Layout
from ncai_server.runtimes.cpython.objects import Build
from support import cpython

HEADERS = ("runtime", "interp", "gil", "frame", "code", "interpframe")


def fields(minor, free):
    """By the name in `Layout`, the type and the field. Those that the version lacks are false."""
    runtime, interp, state = "_PyRuntimeState", "PyInterpreterState", "PyThreadState"
    gil, code = "struct _gil_runtime_state", "PyCodeObject"
    frame = "PyFrameObject" if minor == 10 else "_PyInterpreterFrame"
    cframe = "CFrame" if minor == 10 else "_PyCFrame"
    return {
        "finalizing": (runtime, "_finalizing"),
        "interpreters_head": (runtime, "interpreters.head"),
        "main_thread": (runtime, "main_thread"),
        "runtime_gil": minor <= 11 and (runtime, "ceval.gil"),
        "interp_next": (interp, "next"),
        "threads_head": (interp, "tstate_head" if minor == 10 else "threads.head"),
        "modules": (interp, "modules" if minor <= 11 else "imports.modules"),
        "ceval_gil": minor >= 12 and (interp, "ceval.gil"),
        **{name: (gil, name) for name in ("last_holder", "locked", "cond", "mutex")},
        **{f"state_{name}": (state, name) for name in ("prev", "next", "interp")},
        "cframe": minor <= 12 and (state, "cframe"),
        "root_cframe": minor <= 12 and (state, "root_cframe"),
        "current_frame": (state, "frame")
        if minor == 10
        else minor >= 13 and (state, "current_frame"),
        "thread_id": (state, "thread_id"),
        "native_thread_id": minor >= 11 and (state, "native_thread_id"),
        "status": minor >= 12 and (state, "_status"),
        "datastack_chunk": minor >= 11 and (state, "datastack_chunk"),
        "cframe_frame": minor in (11, 12) and (cframe, "current_frame"),
        "cframe_previous": minor <= 12 and (cframe, "previous"),
        "f_code": (frame, "f_code" if minor <= 12 else "f_executable"),
        "previous": (frame, "f_back" if minor == 10 else "previous"),
        "instruction": (
            frame,
            {10: "f_lasti", 11: "prev_instr", 12: "prev_instr"}.get(minor, "instr_ptr"),
        ),
        "f_state": minor == 10 and (frame, "f_state"),
        "is_entry": minor == 11 and (frame, "is_entry"),
        "owner": minor >= 11 and (frame, "owner"),
        "tlbc_index": free and minor >= 14 and (frame, "tlbc_index"),
        "co_tlbc": free and minor >= 14 and (code, "co_tlbc"),
        "co_code": minor == 10 and (code, "co_code"),
        "co_qualname": minor >= 11 and (code, "co_qualname"),
        "co_linetable": (code, "co_linetable"),
        "co_firsttraceable": minor >= 11 and (code, "_co_firsttraceable"),
        "co_code_adaptive": minor >= 11 and (code, "co_code_adaptive"),
        "func_code": ("PyFunctionObject", "func_code"),
    }


@pytest.mark.parametrize("version", [*cpython.VERSIONS, "debian"])
def test_the_layout_is_that_of_the_headers(version, tmp_path):
    config = cpython.config(version)
    minor, free = int(config["VERSION"].split(".")[1]), bool(config.get("Py_GIL_DISABLED"))
    layout, checks = Layout(Build((3, minor), free)), []
    for name, field in fields(minor, free).items():
        offset = "offsetof({}, {})".format(*field) if field else 0
        checks.append(f"{offset} == {getattr(layout, name)}")
    if minor >= 11:
        checks.append(f"FRAME_OWNED_BY_GENERATOR == {OWNED_BY_GENERATOR}")
    if minor >= 12:
        owner = "FRAME_OWNED_BY_INTERPRETER" if minor >= 14 else "FRAME_OWNED_BY_CSTACK"
        checks.append(f"{owner} == {OWNED_BY_LOOP}")
    source = ["#define Py_BUILD_CORE"]
    source += [f"#include <{each}.h>" for each in ("Python", "frameobject", "stddef")]
    for header in (f"<internal/pycore_{each}.h>" for each in HEADERS):
        source += [f"#if __has_include({header})", f"#include {header}", "#endif"]
    source += [f'_Static_assert({check}, "{check}");' for check in checks]
    source += ["int main(void) {"]
    if minor >= 12:
        source += ["PyThreadState state = {._status.active = 1};"]
        source += [f"return *(unsigned *)&state._status != {ACTIVE};"]
    compiler = ["gcc", *cpython.include_flags(version), "-xc", "-", "-o", tmp_path / "check"]
    done = subprocess.run(compiler, input="\n".join([*source, "}"]), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    subprocess.run([tmp_path / "check"], check=True)
