"""Recipes, training data and the training loop."""
