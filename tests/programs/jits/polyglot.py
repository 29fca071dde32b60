"""Python calls Java, which calls .NET, which calls Python. Each step waits for a line."""

import ctypes
import sys
import threading
from pathlib import Path

bridge, libjvm, classes, framework, assembly = sys.argv[1:]


def strings(*texts):
    return (ctypes.c_char_p * len(texts))(*(text.encode() for text in texts))


def start_dotnet():
    clr = ctypes.CDLL(f"{framework}/libcoreclr.so")
    trusted = ":".join([*map(str, Path(framework).glob("*.dll")), assembly])
    keys = strings("TRUSTED_PLATFORM_ASSEMBLIES", "NATIVE_DLL_SEARCH_DIRECTORIES")
    host, domain, relay = ctypes.c_void_p(), ctypes.c_uint(), ctypes.c_void_p()
    settings = 2, keys, strings(trusted, framework)
    results = ctypes.byref(host), ctypes.byref(domain)
    assert clr.coreclr_initialize(sys.executable.encode(), b"polyglot", *settings, *results) == 0
    names = b"Polyglot", b"Polyglot", b"Relay"
    assert clr.coreclr_create_delegate(host, domain, *names, ctypes.byref(relay)) == 0
    return relay


@ctypes.CFUNCTYPE(None)
def innermost():
    print("inside")
    sys.stdin.readline()  # inside


def outermost():
    print("ready")
    sys.stdin.readline()
    relay, library = start_dotnet(), ctypes.CDLL(bridge)
    flags = f"-Djava.class.path={classes}", "-Xmx64m", "-XX:-UsePerfData", "-XX:+UseSerialGC"
    flags += "-Xbatch", "-XX:TieredStopAtLevel=1"
    assert library.start_java(libjvm.encode(), strings(*flags), len(flags)) == 0
    while True:
        library.python_to_java(relay, innermost)  # outside


threading.Thread(target=outermost, name="traveller").start()
