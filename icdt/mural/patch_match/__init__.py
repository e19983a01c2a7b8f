"""Patch matching, which copies the image's own paint into wide regions."""
