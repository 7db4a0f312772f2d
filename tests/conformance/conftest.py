import pytest


@pytest.fixture(autouse=True)
def _validate_every_kernel(validated):
    pass
