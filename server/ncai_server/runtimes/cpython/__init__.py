"""CPython, read from outside."""
