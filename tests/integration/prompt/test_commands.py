"""The prompt's commands, from a pipe."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from ncai.cli.prompt.commands import COMMANDS
from support.programs import SOURCES, build, line_of
from support.server import PATIENCE


def line(marker):
    return line_of("prompt.c", marker)


def at(function, marker):
    return rf"{function} at prompt\.c:{line(marker)}$"


def test_a_stop_shows_source_locals_and_stack_and_data_can_be_examined(script):
    script(
        ("list", "int main"),
        ("b weigh if scale == 2", "^Breakpoint 1: weigh if scale == 2"),
        (
            "run",
            "^Breakpoint 1: " + at("weigh", "weigh"),
            rf"^\*> {line('weigh')} +int result = ",
            "^   scale = 2$",
            "#1 " + at("main", "body"),
        ),
        ("p item->weight + 1", "= 256$"),
        ("p/x *item", "weight = 0xff,"),
        ("p/t scale", "= 10$"),
        ("p/x -scale", "= 0xfffffffe$"),
        ("p (long)(scale + 1)", "= 3$"),
        ("p item", r"\(struct item \*\) 0x\w+ <first>"),
        ("p many[1]@3", r"= \{0, 0, 0\}$"),
        ("p many", r"^    \[0\] +0  0", "100 more"),
        ("whatis *item", r"struct item \(24 bytes\)", r"const char \* +label"),
        ("x/2xw item", ":  0x000000ff  0x00000000$"),
        ("x/s last.label", ':  "last"$'),
        ("x/1ag &first.next", "<last>$"),
        ("x/2i $pc", r"^\*> 0x\w+  mov"),
        ("x/4xb 0", "error: .*0x0"),
        ("info args", r"\Aitem = .*\nscale = 2\n\Z"),
        ("info locals", r"\Aresult = "),
        ("info registers", r"^rip +0x\w+ +<weigh\+\d+>$"),
        ("i r xmm0", "^xmm0 +0x[0-9a-f]{32}$"),
        ("info sharedlibrary", r"libc\.so"),
        ("info proc mappings", r"rw-p .*\[stack\]"),
        ("info symbol &many[1]", r"many\+4$"),
        ("disassemble", "^weigh:", "return result;", r"ret\n\Z"),
        ("disas add,+1", r"push +rbp\n\Z"),
        ("up", "^Frame 1: " + at("main", "body"), "round = 2"),
        ("p round", "= 2$"),
        ("bt 2", "^ > #1 main", "more frames"),
        ("bt -1", r"\A +#\d+ _start"),
        ("bt full", "^ {8}total = 255$"),
        ("down", "^Frame 0"),
        ("down", "error: this is the innermost frame"),
        ("frame 99", "error: there is no frame 99"),
        ("list depth", "recurse"),
        ("list 1,2", r"\A +1 .*\n +2 .*\n\Z"),
        ("list", r"\A +3  #include <fcntl"),
        ("set var item->weight = 1", "= 1$"),
        ("p scale *= 5", "= 10$"),
        ("delete",),
        ("c", "^total 268, levels 9$", "exited with status 3$"),
        ("bt", "error: there is no process"),
        status=1,
    )


def test_steps(script):
    script(
        (f"tb {line('body')}", "^Temporary breakpoint 1"),
        ("r", "^Temporary breakpoint 1: " + at("main", "body")),
        ("info b", "No breakpoints"),
        ("display/x total", "1: total = 0x0"),
        ("s", at("weigh", "weigh"), "1: total = <"),
        ("n 2", at("weigh", "weighed")),
        ("finish", "returned = 255"),
        ("n", at("main", "loop"), "1: total = 0xff"),
        ("until", "^Stepped: " + at("main", "after"), "total = 1530"),
        ("undisplay",),
        ("si", "── code ", "^ > 0x.*call .*<depth>"),
        ("si", "^Stepped: depth"),
        ("ni", "^ > 0x"),
        (f"until {line('unwind')}", "^Stepped: " + at("depth", "unwind"), "n = 8$"),
        ("until add", "^Returned: " + at("main", "after")),
        ("info b", "No breakpoints"),
        ("start", "killed by SIGKILL", "^Launched", at("main", "begin")),
        ("advance depth", "n = 8$"),
        (f"advance {line('unwind')}", "n = 0$"),
        ("bt", "the same, 7 more times"),
        ("up 2",),
        ("finish", "returned = 3$", "n = 3$"),
    )


def test_finish_does_not_count_a_tail_call_as_a_return(script):
    script(
        ("b leaf",),
        ("run", r"jumps at .*\[tail call\]"),
        ("up 2", "^Frame 2: middle"),
        ("finish", "^Stepped: main", "returned = 104$"),
        argv=[build("tail_call", "-g", "-O2")],
    )


def test_breakpoints_and_watchpoints_keep_their_numbers_across_runs(script):
    script(
        (f"b prompt.c:{line('weighed')}",),
        ("b *depth", "^Breakpoint 2"),
        ("b nowhere", "pending"),
        ("watch counter if counter == 2", "^Watchpoint 4: .*4 bytes"),
        ("disable 1",),
        ("r", "^Watchpoint 4, counter: weigh", "1 -> 2"),
        ("enable 1",),
        ("condition 1 scale == 3",),
        ("condition 4 counter == 3",),
        ("c", "^Watchpoint 4", "2 -> 3"),
        ("disable 4",),
        ("c", "^Breakpoint 1: weigh", "scale = 3"),
        ("up",),
        ("watch total", "^Watchpoint 5"),
        ("c", "^Watchpoint 5", "765 -> 1530"),
        ("ignore 2 3",),
        ("c", "^Breakpoint 2: depth", "#4 main"),
        ("info breakpoints", r"^2 +break +yes +4 +\*depth", "^4 +watch +no"),
        ("delete 2-3",),
        ("run", "Watchpoint 5 is deleted", "^Breakpoint 1: weigh", "scale = 3"),
        ("kill", "killed by SIGKILL"),
        ("delete 1",),
        ("catch syscall write", "^Catchpoint 6"),
        ("hbreak depth", "from the next run"),
        ("run", "^Breakpoint 7: depth"),
        ("delete 7",),
        ("c", r'^Entering write\(1, "total 1530'),
        ("delete 6",),
        ("c", "exited with status 3"),
    )


def test_calling_and_returning(script):
    script(
        ("b weigh",),
        ("run",),
        ("call add(2, scale + 2)", "= 5$"),
        ("p add(item->weight, (int)sizeof(long))", "= 263$"),
        ("up",),
        ("p add(round, total - 7)", "= -6$"),
        ("p weigh(&last, round)", "= 7$"),
        ('call (double)atof("1.5")', "= 1.5$"),
        ("return 1", "error: only the innermost"),
        ("down",),
        ("return 1000", "^Frame 0: main"),
        ("delete",),
        ("c", "^total 2275,"),
        status=1,
    )


def test_signals_and_hostile_output(script):
    answers = script(
        ("handle SIGUSR1 stop", "^SIGUSR1 +yes +yes +yes$"),
        ("run signal", "^SIGUSR1 from process"),
        ("signal 0", "exited with status 3"),
        ("run", "^SIGUSR1 from process"),
        ("signal SIGTERM", "killed by SIGTERM"),
        ("run crash", r"^\\x1b]0;title\\x07red$", "^SIGSEGV at address 0x0: weigh", "item = 0x0"),
        ("p first", r"first\\x1b\[2J"),
        ("c", "killed by SIGSEGV"),
    )
    assert "\x1b" not in "".join(answers)


def test_a_script_gives_input_and_then_its_end(script, program, tmp_path):
    (tmp_path / "in put").write_text("a\nb\n")
    script(
        ("input one line",),
        ("run", "^got one line$", "exited with status 3"),
        (f"run < '{tmp_path}/in put'", "^got a\ngot b$"),
        argv=(program, "echo"),
    )


def test_mistakes_are_one_line_each(script):
    mistakes = {
        "brake main": "did you mean `break`",
        "di": "could be directory, disable, disassemble",
        "info": "needs one of args",
        "p": "usage: print",
        "p nothing": "nothing",
        "p/q 1": "no format /q",
        "x/3q $sp": "help x",
        "n x": "expected a number",
        "n 99999999999999999999999": "expected a number",
        "kill now": "usage: kill",
        "delete 7": "no breakpoint 7",
        "b main if": "needs a condition",
        "b main if (": "",
        "thread 77": "no thread 77",
        "set pagination off": "no settings",
        "handle SIGNOPE stop": "SIGNOPE",
        "run > out": "no shell",
        "run 'a": "quotation",
        "list nowhere": "no module has",
        "signal 99999999999999999999999": "expected a number",
        "!ls": "no command",
    }
    rows = [(line, rf"\Aerror: .*{why}.*\n\Z") for line, why in mistakes.items()]
    script(*rows, ("quit", "killed"), status=1)


def test_an_attached_process_is_examined_and_runs_on(script, spinner):
    script(
        ("info threads", f"^> 1 +{spinner.pid} +prompt +paused", r"^  2 +\d+ "),
        ("thread 2", "stack of thread"),
        ("bt", "idle at prompt.c"),
        ("thread apply all bt", "2 threads, 2 stacks"),
        ("run", "error: .*not launched"),
        ("c &",),
        ("p spinning", "= 1$"),
        ("bt", "error: the process is running"),
        ("interrupt", "^Paused"),
        ("set var spinning = 0",),
        ("detach", f"{spinner.pid}"),
        verb="attach",
        argv=(spinner.pid,),
        status=1,
    )
    assert spinner.wait(PATIENCE) == 3


def test_a_throw_is_caught(script):
    script(("catch throw",), ("run", "^Throwing "), argv=(build("throwing.cpp", "-g"),))


def test_code_stands_in_for_source_that_is_missing(script, tmp_path):
    for name in ("prompt.c", "common.h"):
        shutil.copy(SOURCES / name, tmp_path)
    subprocess.run(["gcc", "-g", "-pthread", "prompt.c"], cwd=tmp_path, check=True)
    (tmp_path / "prompt.c").unlink()
    script(("start", r"^\[.*prompt\.c", "── code ", "argc = 1"), argv=(tmp_path / "a.out",))


def test_options_reach_the_program_and_quit_sets_the_status(command, tmp_path):
    options = ("--cwd", tmp_path, "--env", "A=b=c", "-ex", "run", "-ex", "quit 9")
    done = command("debug", *options, "sh", "-c", 'echo "$A in $PWD"')
    assert f"\nb=c in {tmp_path}\n" in done.stdout
    assert done.returncode == 9


@pytest.mark.parametrize("failure", ["unreachable", "token", "program", "bytes"])
def test_a_failure_to_begin_is_one_line(command, start_server, server, tmp_path, failure):
    name = "/no/such/program"
    address, cause, status = server.address, name, 1
    if failure == "unreachable":
        address, cause, status = f"unix:{tmp_path}/none", "cannot reach", 3
    elif failure == "token":
        guarded = start_server("--listen", "tcp://127.0.0.1:0", env={"NCAI_TOKEN": "r" * 32})
        address, cause, status = guarded.address, "token", 3
    elif failure == "bytes":
        name, cause, status = "\udcff", "not UTF-8", 2
    done = command("debug", "--server", address, name, NCAI_TOKEN="w" * 32)
    [said] = done.stdout.splitlines()
    assert cause in said
    assert done.returncode == status


def test_every_command_is_in_the_help_and_the_manual(script):
    [shown, _] = script(("help",), ("help b", "FILE:LINE"))
    manual = (Path(__file__).parents[3] / "docs" / "prompt.md").read_text()
    for name in COMMANDS.keys() - {"info"}:
        assert re.search(rf"^  {name}\b", shown, re.MULTILINE)
        assert re.search(rf"`{name}\b", manual), name


def test_breakpoints_say_whether_they_have_a_probe(script, spinner):
    condition = "b weigh if spinning == 2"
    script((condition, "a trap, because .*attach --probes"), verb="attach", argv=(spinner.pid,))
    listed = ("info breakpoints", r"spinning == 2, .* \(probe\)$")
    script((condition,), listed, verb="attach", argv=(spinner.pid, "--probes"))
