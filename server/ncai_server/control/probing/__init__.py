"""Probes: what goes where, and what comes back from them. Imported only once one is wanted."""
