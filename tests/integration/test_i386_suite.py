"""The run-control, stack and safety tests once more, with their programs built for i386."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

# Each of the tests inside has its own time limit.
pytestmark = [pytest.mark.heavy, pytest.mark.timeout(0)]

# By file, the tests' names without `test_`. With none, it is all of them.
CHOSEN = {
    "attach": ["blocked_system_calls_never_notice"],
    "births": ["the_instruction_under_a_breakpoint_may_fork_or_exec"],
    "breakpoints": [
        "8_threads_of_500_calls_give_4000_hits_and_the_same_output",
        "an_awkward_instruction_runs_under_a_breakpoint_as_without_it",
    ],
    "forced_returns": ["callee_saved_registers_come_back_from_every_instruction"],
    "function_calls": [
        "arguments_and_results_follow_the_abi[gcc]",
        "an_interrupted_read_and_errno_are_kept",
        "cpp_overloads_references_and_exceptions",
    ],
    "races": ["a_step_over_a_call_that_longjmps_ends_where_it_lands"],
    "return_values": ["each_class_of_the_platforms_abi[g++]"],
    "side_effects": ["the_programs_sigtrap_and_masks_are_back_after_detach"],
    "source_steps": [],
    "stacks": [
        "other_ways_of_building",
        "nested_handlers_on_an_alternate_stack",
        "a_signal_trampoline_without_call_frame_information",
        "threads_say_which_lock_they_wait_for_and_who_has_it",
    ],
    "stack_oracles": ["c"],
    "steps": ["the_program_never_sees_the_trap_flag"],
    "tracer_failures": [
        "a_suspended_process_survives_with_hot_points_armed",
        "a_running_process_is_repaired_while_other_sessions_are_served[killed]",
    ],
    "variables": ["thread_locals_of_a_static_program", "the_program_sees_what_is_assigned"],
    "variables_against_gdb": ["at_each_instruction_of_a_program[gcc--O2]"],
    "watchpoints": [],
}


def test_the_debugging_tests_pass_on_i386(tmp_path):
    folder, tests = Path(__file__).parent / "debugging", []
    for file, names in CHOSEN.items():
        path = f"{folder}/test_{file}.py"
        tests += [f"{path}::test_{name}" for name in names] or [path]
    argv = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-k", "not rust"]
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST")}
    done = subprocess.run(
        [*argv, f"--basetemp={tmp_path}/inner", *tests],
        env=inherited | {"NCAI_TEST_CPU": "i386"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
