"""The pytest plugin's blocking debugger."""
