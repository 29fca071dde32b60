"""The handles by which clients ask for a variable's children."""

from collections import OrderedDict
from dataclasses import dataclass
from itertools import count
from typing import Any, Protocol

from ncai_protocol.errors import Code, RpcError
from ncai_server.tracer.subject import Contents, Standstill, Subject
from ncai_server.values import description
from ncai_server.values.children import Children, Node, children_of
from ncai_server.values.value import Value

MOST_REFERENCES = 50_000
"""Beyond this many, those least recently used expire."""


@dataclass(slots=True)
class Reference:
    node: Node
    program: Contents
    thread: Standstill | None
    runs: int
    children: Children | None = None
    """As of the page last read, so that the next one carries on along a linked container."""

    def is_current(self, program: Contents) -> bool:
        thread = self.thread
        stayed = thread is None or (thread.suspended and thread.alive and thread.runs == self.runs)
        return stayed and self.program is program


class References:
    def __init__(self) -> None:
        self._numbers = count(1)
        self._latest = 0
        self._known: OrderedDict[int, Reference] = OrderedDict()

    def add(self, reference: Reference) -> int:
        known = self._known
        while known and (
            len(known) >= MOST_REFERENCES
            or not next(iter(known.values())).is_current(reference.program)
        ):
            known.popitem(last=False)
        self._latest = next(self._numbers)
        known[self._latest] = reference
        return self._latest

    def find(self, number: int, program: Contents) -> Reference:
        if number > self._latest:
            raise RpcError(Code.NOT_FOUND, f"there has been no reference {number}")
        reference = self._known.get(number)
        if reference is None or not reference.is_current(program):
            raise RpcError(
                Code.STALE,
                f"reference {number} has expired: its thread has run, or {MOST_REFERENCES} newer "
                "ones were made; ask for the variable again",
            )
        self._known.move_to_end(number)
        return reference


class Inspected(Protocol):
    """A session, as far as reading goes."""

    @property
    def subject(self) -> Subject[Any]: ...
    @property
    def references(self) -> References: ...


def describe(
    session: Inspected,
    thread: Standstill | None,
    value: Value,
    name: str,
    expression: str | None = None,
    scope: str | None = None,
) -> dict[str, Any]:
    """A `Variable`. Its reference lasts until `thread` runs."""
    variable = describe_node(session, thread, Node(name, value, expression))
    return variable | {"scope": scope} if scope else variable


def describe_node(session: Inspected, thread: Standstill | None, node: Node) -> dict[str, Any]:
    variable = description.describe(node.value, node.name)
    if node.expression is not None:
        variable["expression"] = node.expression
    children = children_of(node)
    if children.total:
        reference = Reference(node, session.subject.program, thread, thread.runs if thread else 0)
        variable["reference"] = session.references.add(reference)
        variable["childCount"] = min(children.total, 1 << 53)
        if children.indexed:
            variable["indexed"] = True
    return variable
