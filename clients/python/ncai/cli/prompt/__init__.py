"""The interactive prompt of `ncai debug` and `ncai attach`.

One thread does everything. Between commands, and while one waits for the target, it takes the
server's events in order, and only those say whether the target runs.
"""
