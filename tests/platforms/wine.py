"""A pytest plugin for what Wine 8 lacks and Windows has."""

import _winapi

del _winapi.CopyFile2  # Calling it ends the process. Without it, shutil copies by reading and writing.
