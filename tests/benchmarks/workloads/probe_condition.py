"""A false condition, compiled into the target. The time includes the program's own loop."""

TITLE = "False condition, probe"
UNIT = "hits"
AMOUNT = 500_000_000
GOAL = 1000
START = "count_up"
PEERS_RUN = "false_condition"


def with_ncai(target):
    target.break_at("tick", condition=f"number == {AMOUNT}", mechanism="probe")
    return target.run(registers=["rdi"]).registers["rdi"]


def is_right(answer):
    return answer == AMOUNT
