"""The process that holds sessions: a plain loop over its link, its child stops and consoles."""
