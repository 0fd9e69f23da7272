import pytest

from support.wire import Wire
from support.wire_fixtures import *  # noqa: F403

_ALSO_IN_MITMPROXY = ("test_failures", "test_grpc", "test_half_close", "test_http2", "test_streams", "test_websocket")


def pytest_generate_tests(metafunc):
    if "wire" in metafunc.fixturenames and metafunc.definition.path.stem in _ALSO_IN_MITMPROXY:
        metafunc.parametrize("wire", ["listener", pytest.param("mitmproxy", marks=pytest.mark.slow)], indirect=True)


@pytest.fixture
def wire(request, tmp_path, proxy_authority, origin_authority):
    front_end = Wire
    if getattr(request, "param", None) == "mitmproxy":
        from support.hosted_wire import HostedWire as front_end
    return front_end(tmp_path, proxy_authority, str(origin_authority.certificate))
