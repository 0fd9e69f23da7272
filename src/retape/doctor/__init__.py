"""`retape doctor`: tries this machine's isolation and runtimes for real."""
