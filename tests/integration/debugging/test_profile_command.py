import json
import signal
import subprocess

from support import cli
from support.profiles import program, tell
from support.programs import build


def profiling(process, *arguments, **popen):
    command = subprocess.Popen(
        [*cli.NCAI, "profile", str(process.pid), "--frequency", "499", *map(str, arguments)],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env=cli.clean_environment(),
        **popen,
    )
    assert command.stderr.readline().startswith(f"Sampling process {process.pid}")
    return command


def test_ctrl_c_ends_it_and_both_files_are_written(start, tmp_path):
    process = start(program())
    with profiling(process, "--threads", cwd=tmp_path) as command:
        tell(process, "thread 100 a;b\x1b[2J")
        command.send_signal(signal.SIGINT)
        out, _ = command.communicate()
    assert command.returncode == 0
    heading, *rows = out.splitlines()
    assert heading.split() == ["SELF", "TOTAL", "MODULE", "FUNCTION"]
    assert ["sampled", "spin"] in [row.split()[2:] for row in rows]
    assert " lost, " in rows[-2]
    lines = (tmp_path / f"profile-{process.pid}.folded").read_text().splitlines()
    counts = {line.rpartition(" ")[0]: int(line.rpartition(" ")[2]) for line in lines}
    assert f"{sum(counts.values()):,} samples" in rows[-2]
    [hot] = [stack for stack in counts if stack.endswith(";in_thread;leaf;spin")]
    assert hot.startswith("a:b\\x1b[2J;")
    assert "in_thread" in (tmp_path / f"profile-{process.pid}.html").read_text()


def test_the_exit_of_the_process_ends_it(server, start, tmp_path):
    process = start(program())
    options = ("--server", server.address, "--json", "-o", tmp_path / "named.html")
    with profiling(process, *options) as command:
        tell(process, "last 50", answer="")
        result = json.loads(command.communicate()[0])
    assert (command.returncode, result["ended"]) == (0, "exit")
    assert ";one_part;leaf;spin " in (tmp_path / "named.folded").read_text()


def test_a_mistake_is_found_before_any_sample_is_taken(start, tmp_path):
    process = start(program())
    assert "give a PID" in cli.fails(2, "profile")
    assert "no folder" in cli.fails(2, "profile", process.pid, "-o", tmp_path / "none" / "name")


def test_a_seccomp_filter_is_named(start, tmp_path):
    process = start(program())
    done = subprocess.run(
        [build("without_perf"), *cli.NCAI, "profile", str(process.pid)],
        capture_output=True,
        text=True,
        env=cli.clean_environment(),
        cwd=tmp_path,
    )
    assert done.returncode == 1
    assert "seccomp filter forbids perf_event_open" in done.stderr
    assert "CAP_PERFMON" in done.stderr
    assert not list(tmp_path.iterdir())
