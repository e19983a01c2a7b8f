"""Mural inpainting, and the records that declare it. Start at `inpainter.Inpainter`."""
