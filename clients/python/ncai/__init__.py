"""The blocking client of the ncai debug server. `ncai.trio` has the same names, for trio.

with ncai.launch(["./server", "--once"]) as target:
    target.break_at("parse_request")
    stop = target.run()
    print(stop.frame.function, stop.thread.registers())
"""

# The command line lives in this package and must start quickly, so the client loads on first use.
# Even `typing` would take a tenth of that start.
TYPE_CHECKING = False

if TYPE_CHECKING:
    from ncai._blocking.exports import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        from importlib import import_module

        if name in ("errors", "trio", "types"):
            return import_module(f"ncai.{name}")
        if name == "__all__" or not name.startswith("_"):
            exports = import_module("ncai._blocking.exports")
            if name == "__all__" or name in exports.__all__:
                return globals().setdefault(name, getattr(exports, name))
        raise AttributeError(f"module 'ncai' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__getattr__("__all__")]
