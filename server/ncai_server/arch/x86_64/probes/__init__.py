"""Probes on x86-64: the jump at a site, and the code that it leads to."""
