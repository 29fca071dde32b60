"""What a breakpoint or watchpoint evaluates when a thread reaches it."""

from dataclasses import dataclass, field

from ncai_protocol.errors import RpcError
from ncai_server.values.expressions import Expression, Template, parse, parse_template
from ncai_server.values.quick import QuickCondition
from ncai_server.values.scope import Scope
from ncai_server.values.value import Value


@dataclass(frozen=True, slots=True)
class Trigger:
    """Equal to another with the same texts. A bad text is refused when it is made."""

    condition: str | None = None
    collect: tuple[str, ...] = ()
    log: str | None = None
    _condition: Expression | None = field(init=False, compare=False)
    _collect: list[Expression] = field(init=False, compare=False)
    _log: Template | None = field(init=False, compare=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "_condition", parse(self.condition) if self.condition else None)
        object.__setattr__(self, "_collect", [parse(text) for text in self.collect])
        object.__setattr__(self, "_log", None if self.log is None else parse_template(self.log))

    @property
    def parsed_condition(self) -> Expression | None:
        return self._condition

    @property
    def parsed_collect(self) -> list[Expression]:
        return self._collect

    @property
    def parsed_log(self) -> Template | None:
        return self._log

    def holds(self, scope: Scope) -> bool | str:
        """Text says why it cannot be evaluated."""
        try:
            return self._condition is None or self._condition.holds(scope)
        except RpcError as error:
            return f"cannot evaluate the condition {self.condition!r}: {error.message}"

    def quick(self, scope: Scope) -> QuickCondition | None:
        try:
            return QuickCondition.of(self._condition, scope) if self._condition else None
        except RpcError:
            return None

    def collected(self, scope: Scope) -> list[tuple[str, Value | str]]:
        """Each expression with its value, or with why it has none."""
        return [(each.text, _evaluate(each, scope)) for each in self._collect]

    def rendered(self, scope: Scope) -> str | None:
        return self._log.render(scope) if self._log else None


def _evaluate(expression: Expression, scope: Scope) -> Value | str:
    try:
        return expression.evaluate(scope)
    except RpcError as error:
        return error.message
