import pytest
from hypothesis import HealthCheck, settings

from retape.proxy.authority import Authority
from retape.proxy.certificates import create_authority
from support.command import Command, clean_environment
from support.origin import Origin

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--slow", action="store_true", help="Also run the slow matrix of runtimes, frameworks and servers."
    )


def pytest_collection_modifyitems(config, items):
    if not config.option.slow:
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("slow")])
        items[:] = [item for item in items if not item.get_closest_marker("slow")]


@pytest.fixture(scope="session")
def retape_home(tmp_path_factory):
    return tmp_path_factory.mktemp("retape-home")


@pytest.fixture(scope="session")
def origin_authority(tmp_path_factory):
    """The CA of the test origins, which is not Retape's."""
    authority = Authority(tmp_path_factory.mktemp("origins") / "ca")
    create_authority(authority)
    return authority


@pytest.fixture
def retape(tmp_path, retape_home, origin_authority):
    settings = {"RETAPE_HOME": str(retape_home), "RETAPE_UPSTREAM_CA": str(origin_authority.certificate)}
    return Command(tmp_path, clean_environment() | settings)


@pytest.fixture
def start_origin(origin_authority):
    started = []

    def start(**options):
        started.append(Origin(origin_authority, **options))
        return started[-1]

    yield start
    for origin in started:
        origin.stop()


@pytest.fixture
def origin(start_origin):
    return start_origin()


@pytest.fixture
def tls_origin(start_origin):
    return start_origin(tls=True)
