"""Running a command under a session: what `retape record` and `retape replay` do."""
