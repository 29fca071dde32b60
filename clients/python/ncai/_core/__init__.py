"""The client's state, without I/O: calls and bytes go in, replies and events come out."""
