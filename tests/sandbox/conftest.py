import pytest

from support.world import User, World


@pytest.fixture(scope="session")
def world():
    made = World()
    yield made
    made.close()


@pytest.fixture
def user(world):
    """Never root."""
    return User(world)


@pytest.fixture
def root(world):
    return User(world, root=True)
