"""Kernel launches: loading the code, checking the arguments, and the call."""
