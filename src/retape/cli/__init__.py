"""Arguments in, exit code out. One file per command, imported only when it runs."""
