from support.wire_fixtures import origin_pem, proxy_authority, websocket_origin, wire  # noqa: F401
