"""Taking secrets and personal data out of traffic before it is hashed, stored, logged or shown."""
