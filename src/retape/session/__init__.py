"""One run: the handlers that answer its requests, the scheduler that orders them, and the recorder."""
