"""The recorder and the replayer: the joins of wire, matching and store."""
