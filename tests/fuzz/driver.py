"""Starts libFuzzer from a few valid inputs."""

import sys
from pathlib import Path

import atheris


def fuzz(check, examples):
    # libFuzzer exits without unwinding, so nothing could remove a folder of seed files.
    folder = Path(__file__).parents[2] / ".cache" / "fuzz" / Path(sys.argv[0]).stem
    folder.mkdir(parents=True, exist_ok=True)
    for number, example in enumerate(examples):
        (folder / str(number)).write_bytes(example)
    seeds = ",".join(str(folder / str(number)) for number in range(len(examples)))
    atheris.Setup([sys.argv[0], f"-seed_inputs={seeds}", "-max_len=600", *sys.argv[1:]], check)
    atheris.Fuzz()
