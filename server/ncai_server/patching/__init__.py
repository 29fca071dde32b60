"""Changes to a target's code."""
