"""A loaded library, and its raw and checked calls."""
