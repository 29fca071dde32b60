"""The pytest plugin's debugger for trio. `scripts/generate` derives the blocking one from it."""
