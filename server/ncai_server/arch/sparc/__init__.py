"""SPARC."""
