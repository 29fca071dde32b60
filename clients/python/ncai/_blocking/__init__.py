"""The blocking API. All but `connection` and `entry` is generated from `_trio`."""
