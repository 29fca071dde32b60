"""The kernel's interfaces, as plain functions and records."""
