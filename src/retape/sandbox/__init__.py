"""What a wrapped command sees: its network, files, clock and environment."""
