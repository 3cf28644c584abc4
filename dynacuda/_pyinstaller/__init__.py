"""What PyInstaller needs to freeze a program. It calls `hook_folders` through an entry point."""

import os


def hook_folders() -> list[str]:
    # It is no package, so that tools which import every module leave the hook alone.
    return [os.path.join(os.path.dirname(__file__), "_hooks")]
