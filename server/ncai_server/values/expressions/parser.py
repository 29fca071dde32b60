"""Tokens to a syntax tree, by recursive descent with C's precedence.

C cannot be parsed without knowing which names are types: `(a) - b * c` is a difference or a product
that starts with a cast. A condition is parsed before its module is even loaded, so the parser reads
such a name as a variable unless told otherwise, and lists it as doubtful. Whoever has a scope then
asks for the other reading if the name turns out to be a type.
"""

import re
from collections.abc import Callable
from typing import NamedTuple

from ncai_server.values.expressions.errors import BadExpression
from ncai_server.values.expressions.lexer import Kind, Token
from ncai_server.values.expressions.syntax import (
    Binary,
    Cast,
    Conditional,
    Index,
    Integer,
    Length,
    Member,
    Name,
    Node,
    SizeOf,
    String,
    TypeName,
    Unary,
    operands,
)

# Both keep the recursion of parsing and evaluating well inside Python's stack.
DEEPEST_NESTING = 48
TALLEST_TREE = 160

_LEVELS = ("||", "&&", "|", "^", "&", "== !=", "< <= > >=", "<< >>", "+ -", "* / %")
_PRECEDENCE = {name: rank for rank, level in enumerate(_LEVELS) for name in level.split()}
_PREFIXES = frozenset("+-*&!~")
_CHANGES = frozenset(("=", "++", "--", *(f"{name}=" for name in (*"+-*/%&|^", "<<", ">>"))))
_TAGS = frozenset(("struct", "union", "class", "enum"))
_QUALIFIERS = frozenset(("const", "volatile", "restrict"))
_LENGTHS = frozenset(("size", "length", "len"))
_TUPLE_FIELD = re.compile(r"\.[0-9]+")


def _builtin_spellings() -> dict[tuple[str, ...], str]:
    """C takes the words of a type in any order, so they are looked up sorted."""
    names = {name: name for name in ("void", "bool", "float", "double", "long double", "char")}
    names |= {"_Bool": "bool", "signed char": "signed char", "unsigned char": "unsigned char"}
    for size in ("short", "int", "long", "long long", "__int128"):
        spellings = {"int": ["int", ""], "__int128": [size]}.get(size, [size, f"{size} int"])
        for words in spellings:
            names |= {words: size, f"signed {words}": size, f"unsigned {words}": f"unsigned {size}"}
    return {tuple(sorted(words.split())): name for words, name in names.items() if words}


_BUILTINS = _builtin_spellings()
_TYPE_WORDS = frozenset(word for words in _BUILTINS for word in words)


class Reading(NamedTuple):
    tree: Node
    doubtful: frozenset[str]
    """The names that were taken for variables where a type would have parsed too."""


def read(tokens: list[Token], text: str, types: frozenset[str] = frozenset()) -> Reading:
    parser = _Parser(tokens, text, types)
    tree = parser.whole()
    level = [tree]
    for _ in range(TALLEST_TREE):
        level = [operand for node in level for operand in operands(node)]
    if level:
        raise BadExpression(
            f"the expression chains more than {TALLEST_TREE} operations", level[0].position
        )
    return Reading(tree, frozenset(parser.doubtful))


class _Parser:
    def __init__(self, tokens: list[Token], text: str, types: frozenset[str]) -> None:
        self._tokens = tokens
        self._text = text
        self._types = types
        self._at = 0
        self._depth = 0
        self.doubtful: set[str] = set()

    def whole(self) -> Node:
        tree = self._sequence()
        if self._next.kind is not Kind.END:
            raise self._unexpected("an operator")
        return tree

    @property
    def _next(self) -> Token:
        return self._tokens[self._at]

    def _take(self) -> Token:
        self._at += 1
        return self._tokens[self._at - 1]

    def _accept(self, *texts: str) -> Token | None:
        return self._take() if self._next.text in texts else None

    def _expect(self, text: str) -> None:
        if not self._accept(text):
            raise self._unexpected(f"`{text}`")

    def _unexpected(self, wanted: str) -> BadExpression:
        token = self._next
        if token.text in _CHANGES:
            remedy = "compare with `==`, or assign" if token.text == "=" else "assign"
            reason = f"`{token.text}` would change the program; {remedy} with variable.set"
        elif token.kind is Kind.END:
            reason = f"expected {wanted}, but the expression ends"
        else:
            reason = f"expected {wanted}, not `{token.text}`"
        return BadExpression(reason, token.position)

    def _descend(self) -> None:
        self._depth += 1
        if self._depth > DEEPEST_NESTING:
            raise BadExpression(
                f"the expression is nested more than {DEEPEST_NESTING} deep", self._next.position
            )

    def _nested(self, rule: Callable[[], Node]) -> Node:
        self._descend()
        node = rule()
        self._depth -= 1
        return node

    def _sequence(self) -> Node:
        node = self._conditional()
        while comma := self._accept(","):
            node = Binary(comma.position, ",", node, self._conditional())
        return node

    def _conditional(self) -> Node:
        condition = self._binary(0)
        if not (mark := self._accept("?")):
            return condition
        then = self._nested(self._sequence)
        self._expect(":")
        return Conditional(mark.position, condition, then, self._nested(self._conditional))

    def _binary(self, weakest: int) -> Node:
        node = self._unary()
        while (rank := _PRECEDENCE.get(self._next.text, -1)) >= weakest:
            operator = self._take()
            self._descend()
            node = Binary(operator.position, operator.text, node, self._binary(rank + 1))
            self._depth -= 1
        return node

    def _unary(self) -> Node:
        token = self._next
        if token.text in _PREFIXES:
            self._take()
            return Unary(token.position, token.text, self._nested(self._unary))
        if self._accept("sizeof"):
            measured = self._type_in_parentheses(cast=False) or self._nested(self._unary)
            return SizeOf(token.position, measured)
        if type_name := self._type_in_parentheses(cast=True):
            return Cast(token.position, type_name, self._nested(self._unary))
        return self._postfix(self._primary())

    def _postfix(self, node: Node) -> Node:
        while True:
            token = self._next
            if self._accept(".", "->"):
                position, name = self._next.position, self._word("the name of a member")
                if name in _LENGTHS and self._accept("("):
                    self._expect(")")
                    node = Length(position, node)
                else:
                    node = Member(position, node, name, arrow=token.text == "->")
            elif _TUPLE_FIELD.fullmatch(token.text):
                node = Member(token.position + 1, node, self._take().text[1:])
            elif self._accept("["):
                node = Index(token.position, node, self._nested(self._sequence))
                self._expect("]")
            elif token.text == "(":
                raise BadExpression("an expression cannot call a function", token.position)
            else:
                return node

    def _primary(self) -> Node:
        token = self._next
        if isinstance(token.literal, String):
            value = b""
            while isinstance(part := self._next.literal, String):
                value += part.value
                self._take()
            return String(token.position, value)
        if token.literal is not None:
            self._take()
            return token.literal
        if self._accept("("):
            node = self._nested(self._sequence)
            self._expect(")")
            return node
        return Name(token.position, self._qualified_name("an operand", is_type=False))

    def _word(self, wanted: str) -> str:
        if self._next.kind is Kind.QUOTED:
            return self._take().text[1:-1]
        if self._next.kind is not Kind.WORD:
            raise self._unexpected(wanted)
        return self._take().text

    def _qualified_name(self, wanted: str, is_type: bool) -> str:
        name = "::" if self._accept("::") else ""
        while True:
            name += self._word("a name" if name else wanted)
            name += self._template_arguments(is_type)
            if not self._accept("::"):
                return name
            name += "::"

    def _template_arguments(self, is_type: bool) -> str:
        """As written. Outside a type, `<` opens them only if `::` follows the matching `>`."""
        if self._next.text != "<":
            return ""
        angles = parentheses = 0
        for index in range(self._at, len(self._tokens)):
            token = self._tokens[index]
            angles += {"<": 1, ">": -1, ">>": -2}.get(token.text, 0)
            parentheses += {"(": 1, ")": -1}.get(token.text, 0)
            if angles == 0 and (is_type or self._tokens[index + 1].text == "::"):
                start, self._at = self._next.position, index + 1
                return self._text[start : token.end]
            if angles <= 0 or parentheses < 0 or token.text in ("||", "?"):
                break
        return ""

    def _type_in_parentheses(self, cast: bool) -> TypeName | None:
        """Takes `(type)`, or nothing if these parentheses hold an expression."""
        start, depth = self._at, self._depth
        if not self._accept("("):
            return None
        first = self._next
        # These words are not reserved: C may call a variable `class`, and Rust one `short`.
        certain = first.text in _TYPE_WORDS or (
            first.text in _TAGS | _QUALIFIERS and self._tokens[self._at + 1].kind is Kind.WORD
        )
        try:
            type_name = self._type_name()
            self._expect(")")
        except BadExpression:
            if certain and self._at > start + 2:
                raise
        else:
            if certain or self._reads_as_type(type_name, cast):
                return type_name
        self._at, self._depth = start, depth
        return None

    def _reads_as_type(self, type_name: TypeName, cast: bool) -> bool:
        if None in type_name.derivations or type_name.name.endswith(">"):
            return True
        following = self._next
        if cast and following.text not in ("+", "-", "*", "&"):
            if following.kind is Kind.OPERATOR:
                return following.text in ("(", "!", "~", "::")
            return following.kind is not Kind.END and not _TUPLE_FIELD.fullmatch(following.text)
        if type_name.name not in self._types:
            self.doubtful.add(type_name.name)
        return type_name.name in self._types

    def _type_name(self) -> TypeName:
        self._skip_qualifiers()
        position, words, tag = self._next.position, [], None
        while word := self._accept(*_TYPE_WORDS):
            words.append(word.text)
            self._skip_qualifiers()
        if words:
            if (name := _BUILTINS.get(tuple(sorted(words)))) is None:
                raise BadExpression(f"`{' '.join(words)}` is not a type", position)
        else:
            if keyword := self._accept(*_TAGS):
                tag, position = keyword.text, self._next.position
            name = self._qualified_name("the name of a type", is_type=True)
            self._skip_qualifiers()
        return TypeName(position, name, tag, self._declarator())

    def _declarator(self) -> tuple[int | None, ...]:
        """C reads it inside out: `*(*)[3]` is a pointer to an array of 3 pointers."""
        pointers: list[None] = []
        depth = self._depth
        while self._accept("*"):
            self._descend()
            pointers.append(None)
            self._skip_qualifiers()
        inner: tuple[int | None, ...] = ()
        if self._next.text == "(" and self._tokens[self._at + 1].text == "*":
            self._take()
            inner = self._declarator()
            self._expect(")")
        lengths = []
        while self._accept("["):
            self._descend()
            if not isinstance(length := self._next.literal, Integer):
                raise self._unexpected("the length of the array")
            self._take()
            self._expect("]")
            lengths.append(length.value)
        self._depth = depth
        return (*pointers, *reversed(lengths), *inner)

    def _skip_qualifiers(self) -> None:
        while self._accept(*_QUALIFIERS):
            pass
