from tests.support.story import stories

__all__ = ["stories"]
