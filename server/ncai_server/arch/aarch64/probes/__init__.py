"""Probes on AArch64: the jump at a site, and the code that it leads to."""
