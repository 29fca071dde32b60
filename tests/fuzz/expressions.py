"""Any text is parsed, or refused at a position within it, as an expression and as a template."""

import atheris

from fuzz.driver import fuzz

with atheris.instrument_imports(include=["ncai_server.values.expressions"]):
    from ncai_server.values.expressions import BadExpression, parse, parse_template

EXAMPLES = [
    b"a->b[1].c + *p % 0x1fUL >= 1.5e-3f ? 'x' : -~!$rax, sizeof(struct s *)",
    b"(const unsigned long (*)[2])&ns::pool<8, set<char>>::used && v.size() << 0b11",
    b'name == "a\\n\\x41\\101\\u00e9" || `{impl#0}`::x.0.1 != 0x1.8p3',
    b'{{n}} is {n}, {s == "}"}',
]


def check(data):
    text = data.decode(errors="replace")
    for parser in (parse, parse_template):
        try:
            parsed = parser(text)
        except BadExpression as error:
            position = error.position
        else:
            assert parsed.text == text
            continue
        assert 0 <= position <= len(text)


if __name__ == "__main__":
    fuzz(check, EXAMPLES)
