"""Random expressions have the types and values that GCC gives them."""

import math
import random
import subprocess

VARIABLES = {
    "_Bool": ["0", "1"],
    "char": ["-128", "'a'"],
    "unsigned char": ["255", "3"],
    "short": ["-32768", "77"],
    "unsigned short": ["65535"],
    "int": ["-2147483647 - 1", "2147483647", "-7", "0"],
    "unsigned": ["4294967295u", "2147483648u", "9"],
    "long": ["-9223372036854775807 - 1", "9007199791611905", "-1"],
    "unsigned long": ["18446744073709551615u", "1234567890123"],
    "float": ["0.1f", "-3e38f"],
    "double": ["-2.5", "1e300", "0.0"],
}
LITERALS = "0 1 7 037 0x7fffffff 0x80000000 2147483648 5u 3l 0xffffffffffffffff 2ull".split()  # noqa: SIM905
REALS = ["0.1f", "2.", "1e-3", "0x1.8p3"]
FIELDS = ["bits.small", "bits.negative", "bits.word"]
INTEGER_TYPES = [name for name in VARIABLES if name not in ("float", "double")]
COMPARISONS = ["==", "!=", "<", "<=", ">", ">=", "&&", "||"]

PROGRAM = """
#include <stdio.h>
#define REAL(x) _Generic((x), float: 1, double: 1, default: 0)
#define SHOW(x) (REAL(x) ? printf("%zu %a\\n", sizeof(x), (double)(x)) \\
    : (x) < 0 ? printf("%zu %lld\\n", sizeof(x), (long long)(x)) \\
    : printf("%zu %llu\\n", sizeof(x), (unsigned long long)(x)))
struct {{ unsigned small : 4; int negative : 7; unsigned word : 32; }} bits = {{15, -64, -1}};
{variables}
int main(void) {{ {shows} }}
"""


class Generator:
    """Leaves out what C leaves undefined, and omits most parentheses, to test precedence too."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.integers, self.reals, self.declarations = [*LITERALS, *FIELDS], [*REALS], []
        for type, values in VARIABLES.items():
            for value in values:
                name = f"v{len(self.declarations)}"
                self.declarations.append(f"{type} {name} = {value};")
                (self.integers if type in INTEGER_TYPES else self.reals).append(name)

    def integer(self, depth):
        choose = self.random.choice
        if not depth:
            return choose(self.integers)
        a, b = self.integer(depth - 1), self.integer(self.random.randrange(depth))
        x, y = (choose([a, b, f"({self.real(depth - 1)})"]) for _ in "xy")
        return choose(
            [
                f"{a} {choose('+-*&|^')} {b}",
                f"({a}) {choose('+-*&|^')} ({b})",
                f"{a} {choose(COMPARISONS)} {b}",
                f"(({x}) {choose(COMPARISONS)} ({y}))",
                f"({a} {choose('/%')} {choose('+-')}(({b}) & 0xff | 2))",
                f"({a} {choose(['<<', '>>'])} (({b}) & 31))",
                f"{choose('-~!+')} {a}",
                f"({choose(INTEGER_TYPES)}) {a}",
                f"({x} ? {a} : {b})",
            ]
        )

    def real(self, depth):
        choose = self.random.choice
        if not depth:
            return choose(self.reals)
        a, b = self.real(depth - 1), choose([self.real, self.integer])(depth - 1)
        return choose(
            [
                f"({a}) {choose('+-*/')} ({b})",
                f"({b}) {choose('+-*/')} -({a})",
                f"({choose(['float', 'double'])})({b})",
                f"(({self.integer(depth - 1)}) ? {a} : {b})",
            ]
        )


def test_arithmetic_agrees_with_gcc(launch, tmp_path):
    generator = Generator(seed=1)
    expressions = [f"+({generator.integer(1 + n % 3)})" for n in range(900)]
    expressions += [generator.real(1 + n % 3) for n in range(300)]
    shows = "\n".join(f"SHOW({expression});" for expression in expressions)
    source, program = tmp_path / "arithmetic.c", str(tmp_path / "arithmetic")
    source.write_text(PROGRAM.format(variables="\n".join(generator.declarations), shows=shows))
    subprocess.run(["gcc", "-g", "-w", "-fwrapv", source, "-o", program], check=True)
    lines = subprocess.check_output([program], text=True).splitlines()

    debuggee = launch(program)
    for expression, line in zip(expressions, lines, strict=True):
        size, printed = line.split()
        ours = debuggee.call("expression.evaluate", expression=expression)
        theirs = int(printed) if printed.lstrip("-").isdigit() else float.fromhex(printed)
        if math.isnan(theirs):
            assert math.isnan(ours["value"]), expression
        else:
            assert (ours["size"], repr(ours["value"])) == (int(size), repr(theirs)), expression
