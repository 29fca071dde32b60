"""One file for each family of requests."""

from ncai.dap.handlers import breakpoints, code, evaluation, lifecycle, running, stacks, variables

__all__ = ["breakpoints", "code", "evaluation", "lifecycle", "running", "stacks", "variables"]
