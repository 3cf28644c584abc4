"""The public classes, from `Device` to `Kernel`."""
