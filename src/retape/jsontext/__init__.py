"""JSON as text: one parser, one walker, and an editor that keeps every other byte."""
