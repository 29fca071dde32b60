"""Traced tasks as the kernel has them. Nothing here knows of breakpoints or clients."""
