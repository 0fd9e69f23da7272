"""JSON as text: parsing, walking and editing it, and the framing of the streams that carry it."""
