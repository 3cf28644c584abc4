"""Writes dynacuda's declarations and stubs from NVIDIA's headers. Run `python -m codegen --help`."""
