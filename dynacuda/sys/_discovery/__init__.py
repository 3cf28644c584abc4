"""Finding the files of a library, and choosing among them."""
