"""Mask files, sparse masks and connected regions."""
