"""A strict stand-in for the CUDA driver, for tests on machines with no GPU."""
