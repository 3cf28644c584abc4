"""A pytest plugin for testing with no GPU. `-p dynacuda.testing` turns it on."""

from ._settings import settings
from ._test_driver import Launch, TestDriver

__all__ = ["Launch", "TestDriver", "settings"]

pytest_plugins = [f"{__name__}._plugin"]
