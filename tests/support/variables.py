"""Shorthand for the variables of one frame of a suspended thread."""


class Stopped:
    def __init__(self, target, thread, frame):
        self.target = target
        self.thread = thread
        self._frame = frame

    def _call(self, method, **params):
        params = {"thread": self.thread, "frame": self._frame} | params
        if params["thread"] is None:
            del params["thread"], params["frame"]
        return self.target.call(method, **params)

    def variables(self, **params):
        return self._call("stack.variables", **params)["variables"]

    def values(self):
        return {variable["name"]: variable.get("value") for variable in self.variables()}

    def evaluate(self, expression, **params):
        return self._call("expression.evaluate", expression=expression, **params)

    def text(self, expression, **params):
        return self.evaluate(expression, **params)["text"]

    def set(self, expression, value, **params):
        return self._call("variable.set", expression=expression, value=value, **params)

    def children(self, variable, **params):
        page = self.target.call("variable.children", reference=variable["reference"], **params)
        return page["variables"]

    def check_expressions(self, variable, depth):
        """Evaluates each descendant's expression, and returns how many there were."""
        if not depth or "reference" not in variable:
            return 0
        children = self.children(variable, count=3 if variable.get("indexed") else 100)
        for child in children:
            again = self.evaluate(child["expression"])
            assert (again["text"], again.get("address")) == (child["text"], child.get("address"))
        return len(children) + sum(self.check_expressions(child, depth - 1) for child in children)


def stopped_in(target, stops=1):
    """The caller of the program's `stop`, when that has been called so many times."""
    target.break_at(target.address("stop"))
    events = [target.run() for _ in range(stops)]
    return Stopped(target, events[-1]["thread"], frame=1)
