"""Run control: what stops a thread, who hears of it, and how the thread goes on."""
