"""A real arm64 kernel under QEMU, which runs the working tree. `scripts/arm64` is its command."""
