"""One module for each contestant. A function named after a row sets it up and returns a `Trial`.

Each contestant works on a non-blocking stream of its own.
"""
