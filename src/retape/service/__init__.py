"""The proxy as a service: many runs at once, behind a control API."""
