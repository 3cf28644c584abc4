from tests.sys.conftest import machine  # noqa: F401
