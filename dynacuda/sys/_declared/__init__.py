"""The declarations of each release, as cffi types. Nothing here opens a library."""
