"""Debug mode's rewrite of PTX, after which each access to global memory is checked before it is made."""
