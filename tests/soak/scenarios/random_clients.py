"""The state machine of the tests, for longer and from another seed."""

from soak.rig import Row
from support.random_clients import run_random_clients


def run(rig):
    with rig.server() as server:
        programs = run_random_clients(
            server, first_seed=rig.seed, examples=rig.scaled(80), steps=rig.scaled(100, least=50)
        )
    yield Row("programs that end right after random calls", f"all {programs}", "all")
