"""Other libraries' arrays and streams, in both directions."""
