"""Facts from ELF files. Addresses here are the file's own, before relocation."""
