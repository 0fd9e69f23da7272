"""What `retape demo` runs: a refund agent, and the model and shop APIs that it calls."""
