"""The private parts of `dynacuda.safe.blas`."""
