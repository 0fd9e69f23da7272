"""What a request means, one file per API family."""
