import subprocess
import sys
from pathlib import Path

from soak.__main__ import SCENARIOS
from soak.rig import count_harm
from support.ledger import Ledger
from support.server import environment


def test_every_scenario_meets_its_goals_at_the_smallest_scale():
    soak = subprocess.run(
        [sys.executable, "-m", "soak", "--scale", "0.001", "--seed", "1"],
        env=environment(PYTHONPATH=str(Path(__file__).parent.parent)),
        capture_output=True,
        text=True,
    )
    assert soak.returncode == 0, soak.stdout + soak.stderr
    assert {line.split()[1] for line in soak.stdout.splitlines()[2:]} == set(SCENARIOS)


def test_a_target_that_ends_with_the_wrong_result_is_a_miss():
    def trial():
        with Ledger() as ledger:
            ledger.finish(signals=1)

    row = count_harm("harmed", 2, trial)
    assert (row.result, row.met) == ("2 of 2", False)
