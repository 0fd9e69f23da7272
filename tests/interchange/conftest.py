import os
from pathlib import Path

import pytest

from support.command import ROOT
from support.forecaster import forecaster
from support.wire_fixtures import *  # noqa: F403

HERE = Path(__file__).parent


@pytest.fixture
def keys():
    """What the agent holds when it runs live. No replay is given these."""
    names = ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GOOGLE_API_KEY", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
    return {name: f"live{number}Zq8Xw7Vt6Us5Rp4On3" for number, name in enumerate(names)}


@pytest.fixture
def provider(start_origin):
    return start_origin(handler=forecaster)


@pytest.fixture
def weather_agent():
    return str(HERE / "weather_agent.py")


@pytest.fixture
def tracing_python():
    def find(environment=".venv-tracing"):
        python = ROOT / environment / "bin" / "python"
        if not python.exists():
            (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("needs scripts/install-tracing")
        return str(python)

    return find
