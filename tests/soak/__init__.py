"""The long safety checks that scripts/soak runs."""
