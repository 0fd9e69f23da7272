"""Event types, the cassette format, seals and libraries of cassettes."""
