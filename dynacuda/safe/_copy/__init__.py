"""Copies and fills, on the device and with the host."""
