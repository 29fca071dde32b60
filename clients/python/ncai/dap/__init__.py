"""`ncai dap`: the Debug Adapter Protocol on one side, ncai's own on the other. It is private.

`adapter` decides when a request runs, `handlers` answer it, and `events` tells the editor what the
server reports. `workspace` holds what outlasts a restart, and `debuggee` what does not.
"""
