"""`retape learn`: telling noise from change, and writing the rules for the noise."""
