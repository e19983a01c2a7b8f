"""Image readers and writers, and atomic file replacement."""
