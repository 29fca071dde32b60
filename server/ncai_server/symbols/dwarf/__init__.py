"""DWARF. Addresses here are the file's own, before relocation."""
