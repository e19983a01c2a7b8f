"""Explain and Stage: views of how a result is made, for the open image or as a slideshow."""
