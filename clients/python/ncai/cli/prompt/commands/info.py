"""Information"""

from contextlib import suppress

from ncai.cli.prompt import views
from ncai.cli.prompt.commands.data import symbol_at
from ncai.cli.prompt.commands.table import command, under
from ncai.cli.prompt.debugger import Debugger
from ncai.cli.prompt.process import Record
from ncai.cli.prompt.screen import FAINT, FILE, THREAD, VARIABLE, Part, text
from ncai.cli.prompt.syntax import Refusal
from ncai.errors import ServerError

_TO_MANAGED_CODE = 24


@command("info", "[TOPIC]", "i", operand="command")
def info(debugger: Debugger, _: str) -> None:
    """Show one of the topics below."""
    raise Refusal(f"`info` needs one of {', '.join(sorted(under('info ')))}")


@command("info threads")
def threads(debugger: Debugger, _: str) -> None:
    """List the threads, and where each is: with a runtime, the others in its own language."""
    process = debugger.process
    listed, dump = process.send("thread.list"), process.send("stack.dump", depth=1)
    tops = {each["thread"]: each["frames"] for each in dump.result()["threads"]}
    if any(each.get("kind") == "managed" for each in listed.result()["threads"]):
        # Their top frames are all in the same few functions of libc, and tell nothing apart.
        for each in process.call("stack.dump", depth=_TO_MANAGED_CODE)["threads"]:
            managed = [frame for frame in each["frames"] if frame["managedDepth"] == 0]
            if managed and each["thread"] != process.thread:
                tops[each["thread"]] = managed
    rows: list[list[Part]] = []
    for number, each in enumerate(listed.result()["threads"], 1):
        label = f"{'>' if each['thread'] == process.thread else ' '} {number}"
        where = text(*map(views.place, tops.get(each["thread"], ())), (_blocked(each), FAINT))
        where = text(where, (" (holds the GIL)" if each.get("holdsGil") else "", FAINT))
        state = "paused" if each["suspended"] else each["state"]
        rows.append([label, (str(each["thread"]), THREAD), each["name"], state, where])
    debugger.screen.table(("", "Id", "Name", "State", "Where"), rows)


@command("info locals")
def locals_(debugger: Debugger, _: str) -> None:
    """Show the selected frame's local variables."""
    _variables(debugger, "local")


@command("info args")
def args(debugger: Debugger, _: str) -> None:
    """Show its arguments."""
    _variables(debugger, "argument")


@command("info registers", "[NAME...]", "r", operand="register")
def registers(debugger: Debugger, argument: str) -> None:
    """Show the thread's registers; by default the general ones."""
    process = debugger.process
    names = [name.removeprefix("$") for name in argument.split()] or None
    values = process.call("register.read", thread=process.stopped_thread(), names=names)["values"]
    numbers = {name: value for name, value in values.items() if isinstance(value, int)}
    places = {name: process.send("symbol.resolve", address=n) for name, n in numbers.items()}
    rows = []
    for name, value in values.items():
        if name in numbers:
            digits, meaning = f"{value:#x}", str(process.cpu.signed(value))
            with suppress(ServerError):
                found = places[name].result()
                meaning = views.symbol(found)
        else:
            digits, meaning = f"0x{process.cpu.number(value):0{2 * len(value)}x}", ""
        rows.append(((name, VARIABLE), digits, (meaning, FAINT)))
    if process.level:
        debugger.screen.note("These are the innermost frame's; `p $NAME` gives the selected one's")
    debugger.screen.table((), rows)


@command("info sharedlibrary", "", "shared", "modules")
def modules(debugger: Debugger, _: str) -> None:
    """List the program and its libraries."""
    rows = []
    for module in debugger.process.call("module.list")["modules"]:
        start = min(each["address"] for each in module["segments"])
        end = max(each["address"] + each["size"] for each in module["segments"])
        rows.append((views.address(start), views.address(end), (module["path"], FILE)))
    debugger.screen.table(("From", "To", "File"), rows)


@command("info proc", "[mappings]")
def mappings(debugger: Debugger, argument: str) -> None:
    """List the process's memory regions."""
    if not "mappings".startswith(argument):
        raise Refusal("usage: info proc [mappings]")
    rows = [
        (
            views.address(each["address"]),
            views.address(each["address"] + each["size"]),
            each["permissions"],
            f"{each['offset']:#x}",
            (each.get("path", ""), FILE),
        )
        for each in debugger.process.call("memory.map")["regions"]
    ]
    debugger.screen.say(f"Process {debugger.process.live()['pid']}")
    debugger.screen.table(("From", "To", "Mode", "Offset", "File"), rows)


@command("info symbol", "ADDRESS", operand="expression")
def symbol(debugger: Debugger, argument: str) -> None:
    """Name what is at an address."""
    address = debugger.process.address_of(argument)
    debugger.screen.say(views.address(address), f" is in {symbol_at(debugger.process, address)}")


def _variables(debugger: Debugger, scope: str) -> None:
    process = debugger.process
    process.stopped_thread()
    found = process.call("stack.variables", **process.scope())
    variables = [each for each in found["variables"] if each.get("scope") == scope]
    for each in variables:
        debugger.screen.say(views.variable(each))
    if not variables:
        debugger.screen.say(found.get("message", f"No {scope}s"))


def _blocked(thread: Record) -> str:
    lock = thread.get("waitsFor", {})
    if "owner" in lock:
        return f", waiting for thread {lock['owner']}"
    return f", blocked in {thread['syscall']}" if "syscall" in thread else ""
