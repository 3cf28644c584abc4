"""Device memory, and how an array's elements lie in it."""
