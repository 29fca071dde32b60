"""The tests that run in the guest."""

_FOLDER = "tests/integration/debugging"

_FILES = (
    *("aarch64", "attach", "awkward_moments", "births", "breakpoints", "children"),
    *("forced_returns", "function_calls", "launch", "memory", "races", "return_values"),
    *("aarch64_probing", "profiles_in_guest", "python_frames"),
    *("signals", "source_steps", "stacks", "steps", "threads", "tracer_failures"),
    *("unwinding_everywhere", "variables", "watchpoints", "yama"),
)

PORTED = ["-m", "not heavy", *(f"{_FOLDER}/test_{name}.py" for name in _FILES)]

# What leans most on the CPU and its kernel, as far as CI has time: by file, each without `test_`.
_QUICK = {
    "tracer_failures": (
        "a_suspended_process_survives_with_hot_points_armed[3]",
        "a_parked_process_is_armed_again_before_it_runs",
        "a_running_process_is_repaired_while_other_sessions_are_served[killed]",
        "a_signal_that_was_being_held_is_not_lost_with_the_tracer",
    ),
    "signals": (
        "a_crash_suspends_everything_and_then_kills",
        "the_programs_own_trap_is_its_own_signal[True]",
        "an_instruction_that_faults_under_a_breakpoint_is_one_hit[repair-trap]",
        "an_instruction_that_faults_under_a_breakpoint_is_one_hit[longjmp-hardware]",
        "signals_that_arrive_at_a_breakpoint_come_once_and_in_order",
    ),
    "awkward_moments": (
        "a_signal_frame_or_return_address_made_under_a_breakpoint_outlives_the_session",
        "a_thread_that_stopped_inside_relocated_code_finishes_after_detach",
        "a_thread_that_is_entering_sigreturn_has_its_whole_stack",
    ),
    "steps": (
        "a_step_ends_where_it_should[True-recursive_call-over-1-after_call]",
        "a_step_ends_where_it_should[True-pid_syscall-into-1-after_syscall]",
        "a_step_from_exec_runs_the_first_instruction",
        "a_signal_handler_runs_unseen_during_a_step",
        "stepping_into_a_reported_signal_enters_its_handler",
    ),
    "births": (
        "a_new_threads_first_stop_may_come_before_its_parents_clone_event",
        "the_instruction_under_a_breakpoint_may_fork_or_exec[vfork-trap]",
        "the_instruction_under_a_breakpoint_may_fork_or_exec[fork-hardware]",
        "the_instruction_under_a_breakpoint_may_fork_or_exec[execve-trap]",
    ),
    "races": (
        "a_hit_that_the_kernel_merges_with_a_pending_sigtrap_is_both",
        "a_step_over_a_call_in_shared_code_patches_nothing",
        "a_step_over_a_call_that_longjmps_ends_where_it_lands",
    ),
    "threads": (
        "a_threads_state_is_the_same_whether_or_not_we_have_stopped_it",
        "a_blocked_thread_can_be_terminated_and_the_last_one_ends_the_process",
    ),
    "attach": (
        "blocked_system_calls_never_notice",
        "a_stopped_process_is_still_stopped_after_detach",
    ),
    "breakpoints": (
        "a_hit_names_the_thread_the_place_and_the_breakpoint",
        "one_hit_is_one_event_however_many_breakpoints_match",
        "a_temporary_breakpoint_fires_once_across_all_threads",
        "a_system_call_that_blocks_under_a_breakpoint_is_one_hit_however_often_it_restarts",
        "real_code_runs_the_same_with_a_breakpoint_on_every_instruction[trap]",
    ),
    "watchpoints": (
        "a_write_is_reported_with_the_old_and_the_new_value",
        "a_read_watchpoint_passes_over_writes_and_says_if_it_is_inexact",
        "a_thread_that_starts_later_is_watched_too",
        "slots_run_out_and_come_back",
    ),
    "launch": ("at_exec_only_the_program_and_its_loader_are_there",),
    "stacks": (
        "optimised_frames_have_their_inlined_and_tail_calls[gcc--gdwarf-4]",
        "each_frame_leads_to_the_next_and_the_event_carries_the_first",
        "generated_code_is_passed_by_its_frame_pointer",
        "nested_handlers_on_an_alternate_stack",
        "the_stack_holds_at_each_instruction_of_a_handlers_return",
        "a_null_call_shows_under_the_handler_of_its_fault",
    ),
    "variables": ("each_thread_has_its_own_thread_locals[initial-exec]",),
    "probed_calls": ("calls_stop_nothing_and_a_detach_restores_the_code[-O0]",),
    "function_calls": ("arguments_and_results_follow_the_abi[gcc]",),
}
_WHOLE = ("aarch64", "aarch64_probing", "profiles_in_guest", "python_frames", "yama")

QUICK = [
    *(f"{_FOLDER}/test_{file}.py::test_{name}" for file, names in _QUICK.items() for name in names),
    *(f"{_FOLDER}/test_{file}.py" for file in _WHOLE),
]
