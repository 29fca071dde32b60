"""Code that a JIT describes through the GDB JIT interface: a list of ELF images in its memory."""
