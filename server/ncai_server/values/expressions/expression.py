"""An expression: parsed once, then evaluated in any number of scopes."""

from typing import NamedTuple

from ncai_server.values import types
from ncai_server.values.expressions import syntax
from ncai_server.values.expressions.errors import BadExpression
from ncai_server.values.expressions.evaluator import Compiler, ScalarStep, Step, unknown_name
from ncai_server.values.expressions.lexer import tokens_of
from ncai_server.values.expressions.operands import Operand, as_value
from ncai_server.values.expressions.parser import read
from ncai_server.values.scope import Scope
from ncai_server.values.target import NoValue
from ncai_server.values.value import Value

LONGEST_TEXT = 4096

UNKNOWN = types.Basic("?", types.Kind.INT, None)
"""The type of a result of which not even that can be known."""


class _Form(NamedTuple):
    """One reading of the text."""

    tree: syntax.Node
    names: tuple[syntax.Name, ...]
    step: Step
    test: ScalarStep

    @staticmethod
    def of(tree: syntax.Node) -> "_Form":
        names = tuple(node for node in syntax.walk(tree) if isinstance(node, syntax.Name))
        return _Form(tree, names, Compiler().step(tree), Compiler().scalar(tree))


class Expression:
    """Evaluating raises BAD_EXPRESSION with the position, or INVALID_ADDRESS."""

    def __init__(self, text: str) -> None:
        check_length(text)
        self.text = text
        self._tokens = tokens_of(text)
        tree, self._doubtful = read(self._tokens, text)
        self._usual = _Form.of(tree)
        self._forms = {frozenset[str](): self._usual}
        self.names = frozenset(node.name for node in self._usual.names) - self._doubtful
        """The variables and functions that it certainly needs."""

    def __repr__(self) -> str:
        return f"<Expression {self.text}>"

    def tree(self, scope: Scope) -> syntax.Node:
        """The scope tells which names in parentheses are types."""
        return self._form(scope).tree

    def operand(self, scope: Scope) -> Operand:
        form = self._form(scope)
        # A misspelt name is an error even where short-circuiting would never get to it.
        for node in form.names:
            if scope.lookup(node.name) is None:
                raise unknown_name(node, scope)
        try:
            return form.step(scope)
        except NoValue as error:
            return Value.missing(scope.target, UNKNOWN, error.why)

    def evaluate(self, scope: Scope) -> Value:
        """If it depends on something that is optimised out, so is the value."""
        value = as_value(self.operand(scope), scope.target)
        if value.address is not None and value.type.size:
            scope.target.read(value.address, 1)
        return value

    def holds(self, scope: Scope) -> bool:
        """Raises NOT_AVAILABLE, with the reason, if that cannot be known."""
        result = (self._form(scope) if self._doubtful else self._usual).test(scope)
        if result.number is None:
            raise NoValue(result.why)
        return result.number != 0

    def _form(self, scope: Scope) -> _Form:
        named_types = frozenset(name for name in self._doubtful if _is_type(name, scope))
        if named_types not in self._forms:
            self._forms[named_types] = _Form.of(read(self._tokens, self.text, named_types).tree)
        return self._forms[named_types]


def _is_type(name: str, scope: Scope) -> bool:
    if name in types.BUILTINS:
        return True
    # The program's `byte` must not lose to an enumerator of that name deep inside libc.
    is_known = scope.lookup(name) is not None
    meaning = scope.names.meanings.get(name) if is_known else None
    is_near = (meaning is not None and meaning.module is None) or (is_known and scope.is_managed)
    return not is_near and scope.type_named(name) is not None


def parse(text: str) -> Expression:
    return Expression(text)


def check_length(text: str) -> None:
    if len(text) > LONGEST_TEXT:
        raise BadExpression(f"the text is longer than {LONGEST_TEXT} characters", LONGEST_TEXT)
