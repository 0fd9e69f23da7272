"""Namespaces, seccomp, netlink and /proc. Import this package only on Linux."""
