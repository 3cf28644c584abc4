from tests.safe.conftest import census, is_real  # noqa: F401
