"""Writes a core file of a live process."""
