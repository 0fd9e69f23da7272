"""`retape migrate`: moves a suite from vcrpy."""
