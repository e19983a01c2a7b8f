"""Metrics, and evaluation on datasets with reference images."""
