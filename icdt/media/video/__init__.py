"""Video decoding, encoding and container metadata."""
