"""Profiles: perf's samples of a process that is neither traced nor stopped, unwound and counted."""
