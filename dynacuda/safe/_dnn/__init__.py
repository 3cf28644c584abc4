"""The parts of `dynacuda.safe.dnn`."""
