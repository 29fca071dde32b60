"""Stock JDKs, the programs of tests/programs/java, and JVMs that run them."""

import hashlib
import os
import shutil
import subprocess
from functools import cache

from support import conda
from support.piped import Piped
from support.programs import CACHE, SOURCES, build
from support.server import PATIENCE

RELEASES = {17: "17.0.18", 21: "21.0.10", 25: "25.0.2"}
SMALL = ("-Xms32m", "-Xmx128m", "-XX:-UsePerfData")


def home(jdk):
    return conda.environment(f"openjdk={RELEASES[jdk]}") / "lib" / "jvm"


@cache
def classes(name, jdk=17):
    """The folder that holds the classes of `name`.java, for that JDK and later ones."""
    source = SOURCES / "java" / f"{name}.java"
    folder = CACHE / f"{name}-{jdk}-{hashlib.sha256(source.read_bytes()).hexdigest()[:16]}"
    if not folder.exists():
        partial = folder.with_name(f"partial-{name}-{os.getpid()}")
        subprocess.run([home(jdk) / "bin/javac", "-g", "-d", partial, source], check=True)
        try:
            partial.rename(folder)
        except OSError:  # Another worker has made it meanwhile.
            shutil.rmtree(partial)
    return folder


def jni_library(name, *flags):
    """The path of `java/name.c`, built for `System.load`."""
    include = home(17) / "include"
    options = ("-g", "-shared", "-fPIC", f"-I{include}", f"-I{include}/linux", *flags)
    return build(f"java/{name}.c", *options, name=f"lib{name}.so")


def command(jdk, name, *arguments, options=(), since=17):
    """`since` is the oldest JDK that compiles the program."""
    java = str(home(jdk) / "bin/java")
    return [java, *SMALL, *options, "-cp", str(classes(name, since)), name, *map(str, arguments)]


class Jvm(Piped):
    """Runs a `command`."""

    def __init__(self, argv, ready="ready\n", **popen):
        self._jcmd = os.path.join(os.path.dirname(argv[0]), "jcmd")
        super().__init__(argv, ready, **popen)

    def jcmd(self, *request):
        """The JVM must be running."""
        argv = [self._jcmd, "-J-Xshare:auto", "-J-XX:TieredStopAtLevel=1", str(self.pid), *request]
        done = subprocess.run(argv, capture_output=True, text=True, timeout=2 * PATIENCE)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout
