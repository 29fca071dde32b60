"""Core files, which are not trusted to be whole or well formed, and are never read all at once."""
