"""Derives the typed Python client and the reference page from the schemas."""
