"""Data"""

import re

from ncai.cli.prompt import formats, views
from ncai.cli.prompt.commands.stack import show_top
from ncai.cli.prompt.commands.table import command
from ncai.cli.prompt.debugger import Debugger
from ncai.cli.prompt.process import Process, Record
from ncai.cli.prompt.screen import FAINT, FUNCTION, VARIABLE, text
from ncai.cli.prompt.syntax import (
    Refusal,
    as_assignment,
    as_call,
    first_word,
    number,
    split,
    with_format,
)
from ncai.errors import InvalidAddress

_CHILDREN = 200
_DEEPEST = 4
_CALL_SECONDS = 60


@command("print", "[/FORMAT] EXPRESSION", "p", "inspect", operand="expression")
def print_(debugger: Debugger, argument: str) -> None:
    """Evaluate an expression, an assignment or a call.

    Formats: x hex, z padded hex, d signed, u unsigned, o octal, t binary, c character, a address.
    `*items@5` shows five elements. While the process runs, only globals are in scope.
    """
    letter, expression = with_format(argument)
    formats.checked(letter)
    _show(debugger, _value(debugger, expression), letter)


@command("call", "FUNCTION(ARGUMENT, ...)", operand="expression")
def call(debugger: Debugger, argument: str) -> None:
    """Call a function in the selected thread, until Ctrl-C or for up to a minute.

    Without debug information, a cast gives its result's type: `call (double)atof("1.5")`.
    """
    variable = _value(debugger, argument)
    if variable["type"] != "void":
        _show(debugger, variable, "")


@command("set", "[var] PLACE = VALUE", operand="expression")
def set_(debugger: Debugger, argument: str) -> None:
    """Assign to a variable or a $register."""
    word, rest = first_word(argument)
    expression = rest if word in ("var", "variable") and not rest.startswith("=") else argument
    if as_assignment(expression) is None:
        raise Refusal("usage: set var PLACE = VALUE; the prompt has no settings")
    _show(debugger, _value(debugger, expression), "")


@command("return", "[VALUE]", operand="expression")
def return_(debugger: Debugger, argument: str) -> None:
    """Make the innermost frame return now, without running the rest of it."""
    process = debugger.process
    thread = process.stopped_thread()
    if process.level:
        raise Refusal("only the innermost frame can be made to return; `frame 0` selects it")
    process.call("thread.return", thread=thread, value=argument or None)
    show_top(debugger)


@command("whatis", "EXPRESSION", "ptype", operand="expression")
def whatis(debugger: Debugger, argument: str) -> None:
    """Show an expression's type and size, and the types of its members."""
    process, screen = debugger.process, debugger.screen
    variable = process.evaluate(argument)
    size = f" ({variable['size']} bytes)" if "size" in variable else ""
    screen.say(f"type = {variable['type']}", (size, FAINT))
    if "dynamicType" in variable:
        screen.say(f"really {variable['dynamicType']}")
    if "reference" in variable and not variable.get("indexed"):
        members = _children(process, variable)["variables"]
        screen.table((), [("", each["type"], (each["name"], VARIABLE)) for each in members])


@command("display", "[/FORMAT] EXPRESSION", operand="expression")
def display(debugger: Debugger, argument: str) -> None:
    """Show an expression at every stop."""
    letter, expression = with_format(argument)
    formats.checked(letter)
    variable, displays = debugger.process.evaluate(expression), debugger.overview.displays
    displays[label := max(displays, default=0) + 1] = letter, expression
    value = formats.of_scalar(variable, letter) or variable["text"]
    debugger.screen.say(f"{label}: ", views.variable(variable | {"text": value}))


@command("undisplay", "[NUMBER...]")
def undisplay(debugger: Debugger, argument: str) -> None:
    """Stop showing them; by default all."""
    displays = debugger.overview.displays
    for label in [number(word) for word in argument.split()] or list(displays):
        if displays.pop(label, None) is None:
            raise Refusal(f"there is no display {label}")


def _value(debugger: Debugger, expression: str) -> Record:
    process = debugger.process
    if assignment := as_assignment(expression):
        place, value = assignment
        variable = process.call("variable.set", expression=place, value=value, **process.scope())
        if "$" in place and not process.running:
            trace = process.call("stack.trace", thread=process.thread, start=process.level, depth=1)
            process.frame = next(iter(trace["frames"]), process.frame)
        return variable
    if call := as_call(expression):
        variable = process.call(
            "thread.call",
            thread=process.stopped_thread(),
            function=call.function.strip("`"),
            arguments=[_for_any_frame(process, each) for each in call.arguments],
            returns=call.returns,
            timeout=_CALL_SECONDS,
        )
        debugger.events.drain()
        return variable | {"name": expression}
    first, *counts = split(expression, "@")
    if len(counts) != 1:
        return process.evaluate(expression)
    element, count = process.evaluate(first), process.evaluate(counts[0])
    if "address" not in element or count.get("valueType") != "int":
        raise Refusal("`@` needs something in memory before it, and a count after it")
    array = f"*({element['type']} (*)[{count['value']}]){element['address']:#x}"
    return process.evaluate(array) | {"name": expression}


def _for_any_frame(process: Process, argument: str) -> str:
    """The server reads a call's arguments in the top frame, where a name may mean another thing."""
    if not process.level or argument.startswith('"'):
        return argument
    variable = process.evaluate(argument)
    if variable.get("valueType") == "pointer":
        return f"(void *){variable['value']}"
    if variable.get("valueType") == "float":
        return f"({variable['type']}){variable['value']}"
    if "value" in variable:
        return str(int(variable["value"]))
    if "address" not in variable:
        raise Refusal(f"`{argument}` cannot be passed from this frame: it is {variable['text']}")
    if array := re.fullmatch(r"([^[]*)\[\d*\]", variable["type"]):
        return f"({array[1]} *){variable['address']}"
    return f"*({variable['type']} *){variable['address']}"


def _show(debugger: Debugger, variable: Record, letter: str) -> None:
    process, screen = debugger.process, debugger.screen
    if letter:
        screen.say(views.variable(variable | {"text": _formatted(process, variable, letter)}))
    elif variable.get("valueType") == "pointer" and '"' not in variable["text"]:
        name = variable["name"], VARIABLE
        screen.say(name, " = ", (f"({variable['type']}) ", FAINT), variable["text"])
    elif _deserves_rows(variable, screen.width):
        page = _children(process, variable)
        screen.say((variable["name"], VARIABLE), " = ", (variable["type"], FAINT), " {")
        for row in views.children(page["variables"], screen.width - 4):
            screen.say("    ", row)
        if "next" in page:
            screen.say((f"    ... {page['childCount'] - page['next']:,} more", FAINT))
        if "message" in page:
            screen.say((f"    {page['message']}", FAINT))
        screen.say("}")
    else:
        screen.say(views.variable(variable))
    if letter == "a" and "value" in variable:
        screen.say(text("    in ", (symbol_at(process, int(variable["value"])), FUNCTION)))


def _deserves_rows(variable: Record, width: int) -> bool:
    if "reference" not in variable or "valueType" in variable or variable["text"].startswith('"'):
        return False
    is_long = len(variable["text"]) > width and not variable.get("indexed")
    return is_long or variable.get("truncated", False)


def _formatted(process: Process, variable: Record, letter: str, depth: int = 0) -> str:
    if scalar := formats.of_scalar(variable, letter):
        return scalar
    if "reference" not in variable or "valueType" in variable:
        return str(variable["text"])
    if depth == _DEEPEST:
        return "{...}"
    page = _children(process, variable, _CHILDREN >> 2 * depth)
    parts = [
        ("" if variable.get("indexed") else f"{child['name']} = ")
        + _formatted(process, child, letter, depth + 1)
        for child in page["variables"]
    ]
    return "{" + ", ".join([*parts, "..."] if "next" in page else parts) + "}"


def _children(process: Process, variable: Record, count: int = _CHILDREN) -> Record:
    return process.call("variable.children", reference=variable["reference"], count=count)


def symbol_at(process: Process, address: int) -> str:
    try:
        found = process.call("symbol.resolve", address=address % (1 << 64))
    except InvalidAddress:
        return "unmapped memory"
    name = found.get("function") or found.get("moduleName")
    return f"{name}+{found['offset']}".removesuffix("+0") if name else "no module"
