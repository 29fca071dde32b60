"""How an expression is refused."""

from ncai_protocol.errors import Code, RpcError


class BadExpression(RpcError):
    """`position` counts characters from 0, and is the text's length where something is missing."""

    def __init__(self, reason: str, position: int) -> None:
        super().__init__(
            Code.BAD_EXPRESSION, f"{reason} (at position {position})", position=position
        )
        self.reason = reason
        self.position = position
