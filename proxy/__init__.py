"""The wire: listener, certificates and protocol layers."""
