"""The parts of `dynacuda.safe.profile`."""
