"""Sessions on core files. Only a tracer that is asked for one imports this."""
