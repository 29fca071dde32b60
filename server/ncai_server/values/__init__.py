"""Types, variables and expressions."""
