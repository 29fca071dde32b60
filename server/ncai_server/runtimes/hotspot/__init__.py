"""HotSpot, the virtual machine of OpenJDK."""
