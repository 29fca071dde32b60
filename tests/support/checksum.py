"""The program that the manual and the tests of the clients debug: Java, C, Java and C again."""

import shutil

from support import java
from support.programs import SOURCES, line_of

FILE = "shop/Checksum.java"
CALLS = [
    *("Java_shop_Checksum_weigh", "shop.Checksum.weigh", "shop.Checksum.each"),
    *("Java_shop_Checksum_sum", "shop.Checksum.sum", "shop.Checksum.verify", "shop.Checksum.main"),
]
"""Innermost first, without the JVM's own frames."""

COMPILING = (
    *("-XX:-TieredCompilation", "-XX:CompileThreshold=100", "-Xbatch", "-XX:CompileCommand=quiet"),
    *("-XX:CompileCommand=compileonly,shop.*::price", "-XX:CompileCommand=dontinline,*::tax"),
)
"""Options with which `price` alone is compiled, and soon."""


def command(jdk, *options):
    launcher, classes = str(java.home(jdk) / "bin/java"), str(java.classes("Checksum"))
    library = str(java.jni_library("checksum"))
    return [launcher, *java.SMALL, *options, "-cp", classes, "shop.Checksum", library]


def line(marker):
    return line_of("java/Checksum.java", marker)


def project(root, module="."):
    """Lays its source out as Maven does, and returns that file."""
    file = root / module / "src/main/java" / FILE
    file.parent.mkdir(parents=True)
    shutil.copy(SOURCES / "java/Checksum.java", file)
    return file
