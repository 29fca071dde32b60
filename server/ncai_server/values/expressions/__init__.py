"""The C-like expression language. Evaluating an expression changes nothing in the target."""

from ncai_server.values.expressions.errors import BadExpression
from ncai_server.values.expressions.expression import Expression, parse
from ncai_server.values.expressions.template import Template, parse_template

__all__ = ["BadExpression", "Expression", "Template", "parse", "parse_template"]
