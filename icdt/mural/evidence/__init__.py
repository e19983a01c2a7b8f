"""Fill from evidence: another photo of the same wall, or a motif cloned from the image itself."""
