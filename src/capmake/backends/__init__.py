"""Devices, and the tuning that is specific to each."""
