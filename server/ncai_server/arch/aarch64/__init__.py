"""64-bit Arm."""
