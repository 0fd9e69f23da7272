from support.wire_fixtures import *  # noqa: F403
