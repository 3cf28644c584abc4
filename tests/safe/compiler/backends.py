"""For tests that need nvcc, which the `test` extra does not install."""

import pytest

from dynacuda import LibraryNotFoundError
from dynacuda.sys._discovery._nvcc import find_nvcc, host_compiler


def require_nvcc():
    try:
        host_compiler()
        return find_nvcc()
    except LibraryNotFoundError as error:
        pytest.skip(str(error).partition("\n")[0])
