"""Image and video input and output, with bit depth, colour profile and metadata."""
