"""`/tmp/perf-PID.map`, in which a JIT lists its code as lines of `START SIZE NAME`."""
