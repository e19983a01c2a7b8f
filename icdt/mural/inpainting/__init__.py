"""From a fill request to tiles: tiling, sampling stages and compositing."""
