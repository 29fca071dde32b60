"""One scenario a file. Its `run` takes a `Rig`, and yields the rows of the report."""
