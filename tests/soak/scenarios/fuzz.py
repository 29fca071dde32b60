"""The atheris harnesses of tests/fuzz."""

import re
import subprocess
import sys

from soak.rig import Row

HARNESSES = {"framings": 100_000, "expressions": 200_000}


def run(rig):
    for name, runs in HARNESSES.items():
        options = [f"-runs={rig.scaled(runs)}", f"-seed={rig.seed}", "-timeout=10"]
        fuzzer = subprocess.run(
            [sys.executable, "-m", f"fuzz.{name}", *options, f"-artifact_prefix={rig.folder}/"],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
        )
        done = re.search(r"^Done (\d+) runs", fuzzer.stdout, re.MULTILINE)
        if met := bool(done) and fuzzer.returncode == 0:
            result = f"0 in {int(done[1]):,} inputs"
        else:
            result = "a failure"
            print(fuzzer.stdout[-4000:], file=sys.stderr)  # It ends with the input.
        yield Row(f"failures of the {name}", result, "0", met)
