"""Single-steps real code, and checks the unwind at each instruction against the calls seen."""

import re
import sys
from functools import cache

import pytest

import ncai
from support.cpu import CPU
from support.programs import build
from support.stacks import native

NO_CFI = ("-fno-asynchronous-unwind-tables", "-fno-unwind-tables")
LAZY = "-Wl,-z,lazy"
# The linker for aarch64 never describes its PLT.
BARE_PLT = () if CPU.name == "aarch64" else ("-Wl,--no-ld-generated-unwind-info",)


def step_through(target, done):
    """Returns the frames that were on top. The typed client is used for its speed."""
    api, thread = target.api, target.pid

    @cache
    def decode(pc):
        [instruction] = api.call("code.disassemble", address=pc, count=1)["instructions"]
        if instruction["text"] == "ret 0xc":
            # So the loader of i386 jumps to the function that it has bound.
            return "", None
        return re.search(rf"\b({CPU.calls}|ret)\b|$", instruction["text"])[0], pc + instruction[
            "size"
        ]

    def unwind(announced=None):
        result = api.call("stack.trace", thread=thread)
        assert not result["truncated"], result
        assert announced in (None, result["frames"][0])
        return native(result["frames"])

    top, *rest = unwind()
    callers, tops = [(frame["pc"], frame["stackAddress"]) for frame in rest], [top]
    while not done(tops):
        kind, end = decode(top["pc"])
        if kind == "ret":
            del callers[0]
        elif kind:
            callers.insert(0, (end, top["stackAddress"]))
        event = api.call("thread.step", thread=thread, mode="into", wait=True)["event"]
        top, *rest = unwind(event["frame"])
        assert [(frame["pc"], frame["stackAddress"]) for frame in rest] == callers, top
        tops.append(top)
        assert len(tops) < 20_000
    return tops


@pytest.mark.parametrize(
    "flags",
    [
        pytest.param(("-O2", "-g"), id="optimised"),
        pytest.param(("-O0", *NO_CFI), id="frame pointers alone"),
        pytest.param(
            ("-O2", *NO_CFI, CPU.protected_branches, *BARE_PLT),
            id="neither, nor for the PLT",
        ),
    ],
)
def test_prologues_epilogues_the_plt_the_loader_and_the_vdso(server, flags):
    with ncai.launch([build("stacks", *flags, LAZY), "tour"], address=server.address) as target:
        target.break_at("tour", temporary=True)
        target.run()
        tops = step_through(target, lambda tops: tops[-1].get("function") == "finished")
    assert len(tops) > 1000
    assert {"[vdso]", CPU.loader, "libc.so.6"} <= {top["moduleName"] for top in tops}
    assert {"qsort@plt", "compare", "realigns"} <= {top.get("function") for top in tops}


def test_cpython(server):
    argv = [sys.executable, "-S", "-c", "ascii({'a': [1.5, 10**30, ('x',)] * 9})"]
    with ncai.launch(argv, address=server.address) as target:
        target.break_at("PyObject_ASCII", temporary=True)
        target.run()
        tops = step_through(target, lambda tops: len(tops) == 1500)
    assert len({top["pc"] for top in tops}) > 300
