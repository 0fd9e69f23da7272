"""Namespaces, netlink and /proc. Only `isolation.system` imports this folder, and only on Linux."""
