"""One self-contained HTML page for a run, a diff, a replay or a suite."""
