"""A strict stand-in for libcuda. See docs/testing.md."""
