"""What a target has loaded, and the names in it."""
