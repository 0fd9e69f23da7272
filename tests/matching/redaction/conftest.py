from support.wire_fixtures import proxy_authority, wire  # noqa: F401
