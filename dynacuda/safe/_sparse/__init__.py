"""The parts of `dynacuda.safe.sparse`."""
