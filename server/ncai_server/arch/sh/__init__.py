"""SuperH."""
