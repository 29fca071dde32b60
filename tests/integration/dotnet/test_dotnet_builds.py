"""Runtimes that are not a known release in the usual folder."""

from support import dac, dotnet, dotnet_bundles
from support.debuggee import until
from support.dotnet_oracles import callers_of, is_whole
from support.tenant import attach


def test_an_unknown_release_has_native_frames_and_the_reason(wire, tmp_path):
    library = dac.copy_runtime(10, tmp_path) / "libcoreclr.so"
    library.write_bytes(library.read_bytes().replace(b"@(#)Version 10.", b"@(#)Version 99."))
    command = dotnet.command(10, "Sandwich", dotnet.native_library("sandwich"))
    with dotnet.Clr([tmp_path / "dotnet", *command[1:]]) as program:
        dac.await_read(program.pid)
        target = attach(wire, program.pid, suspend=False)
        stack = dac.main_stack(target)
        assert ".NET 99.0.12 is not known to this server" in stack["runtimeProblem"]
        assert {frame["managedDepth"] for frame in stack["frames"]} == {-1}
        assert {"sandwich_call", "coreclr_execute_assembly"} <= set(dac.functions(stack))
        assert target.call("runtime.list")["runtimes"][0]["problem"] == stack["runtimeProblem"]
        error = target.fails("NOT_AVAILABLE", "runtime.findMethods", name="Sandwich.Inner")
        assert error.message == stack["runtimeProblem"]
        target.call("session.detach")


def test_a_single_file_program_is_read_once_the_library_is_beside_it(wire, tmp_path):
    path = dotnet_bundles.self_contained("Asked", tmp_path)
    with dotnet.Clr([path]) as program:
        library = tmp_path / dac.LIBRARY
        target = attach(wire, program.pid, suspend=False)
        main = target.call("stack.dump")["threads"][0]
        assert f"{library} cannot be opened" in main["runtimeProblem"]
        library.symlink_to(dotnet.framework(dotnet_bundles.RELEASE) / dac.LIBRARY)

        def asleep():
            threads = target.call("stack.dump")["threads"]
            named = (each for each in threads if each["name"] == "sleeper é")
            return [each for each in named if callers_of("System.Threading.Thread.Sleep", each)]

        [sleeper] = until(asleep)
        assert is_whole(sleeper)
        # The first is compiled here, and the second is precompiled, in the middle of the file.
        own, precompiled = callers_of("System.Threading.Thread.Sleep", sleeper)[-2:]
        assert (own["assembly"], own["offset"]) == ("Asked.dll", 0)
        assert precompiled["function"] == "System.Threading.Thread.StartCallback"
        assert not any("foundBy" in frame for frame in sleeper["frames"])
        target.call("session.detach")
    path.unlink()
