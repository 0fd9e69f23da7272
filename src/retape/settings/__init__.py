"""Settings from flags, RETAPE_* variables and retape.toml."""
