"""What can be used on this machine, and if not, why: `probe` and `doctor`. Neither imports NumPy."""
