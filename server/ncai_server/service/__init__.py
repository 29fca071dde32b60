"""The process that clients talk to. It checks their requests and relays them to tracers.

Tasks only wait: one reads each descriptor, and one drains it when it has fallen behind. All else is
synchronous, so a request reaches its tracer, and a reply its client, within the scheduler pass that
read it, and no state changes under a handler's feet.
"""
