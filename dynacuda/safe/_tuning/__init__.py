"""Timing GPU work, and choosing the fastest variant of a kernel."""
