import pytest

from support.service import Service


@pytest.fixture
def serve(retape, tmp_path):
    (tmp_path / "tapes").mkdir()
    started = []

    def start(mode, *flags, **options):
        started.append(Service(retape, tmp_path / f"service-{len(started)}.log", mode, *flags, **options))
        return started[-1]

    yield start
    for service in started:
        service.stop()


@pytest.fixture
def refund(serve, tls_origin):
    """The URL of a cassette `refund`, which holds one POST of {"amount": 40}."""
    recorder = serve("record")
    recorder.record("refund", url := f"{tls_origin.url}/refund", {"amount": 40})
    recorder.stop()
    return url
