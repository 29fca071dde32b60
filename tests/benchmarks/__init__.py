"""Measures ncai beside its peers. `scripts/bench` runs it."""
