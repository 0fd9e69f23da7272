"""The agent's side of a boundary that is not HTTP. It runs in the agent, on the standard library alone."""
