"""The moves that make up each kind of step."""
