"""`keeper.py FOLDER COMMAND...` runs a command until its own input ends, then removes the folder.

It is a script, and imports nothing of ours. See `shared_server`.
"""

import os
import shutil
import subprocess
import sys

if __name__ == "__main__":
    with subprocess.Popen(sys.argv[2:], stdin=subprocess.DEVNULL) as process:
        # Whoever reads the command's output should see its end if the command fails.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
        sys.stdin.buffer.read()
        process.terminate()
    shutil.rmtree(sys.argv[1], ignore_errors=True)
