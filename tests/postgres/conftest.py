import pytest

from tests.support.story import table

__all__ = ["table"]


@pytest.fixture
def schema(request):
    return request.node.originalname[5:60]
