"""Running many cases, here or on a cluster, and reporting on them."""
