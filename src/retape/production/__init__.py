"""Recording a server in production: one cassette for each inbound request.

    client -> gateway -> server -> session -> live hosts
                 |                    |
                 +---> attribution <--+        which request is this call for?
                            |
                         archive -> writer (a process) -> folder, or outbox -> bucket

The traffic's path only copies bytes into memory. Decoding, redacting and writing happen in another process, once a
request is over and known to be kept, so none of them can slow or fail a request.
"""
