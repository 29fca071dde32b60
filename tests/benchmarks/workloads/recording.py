"""The client gets both arguments of each call, and checks them. The peers only test a condition."""

TITLE = "Recording"
UNIT = "calls"
AMOUNT = 2_000_000
GOAL = 25
START = "count_pairs"
PEERS_RUN = "false_condition"


def with_ncai(target):
    recording = target.record("pair", "number", "triple")
    target.resume()
    right = sum(row == (n, 3 * n) for n, row in zip(range(AMOUNT), recording, strict=False))
    return right, recording.lost


def is_right(answer):
    return answer == (AMOUNT, 0)
