"""From one native frame to the next."""
