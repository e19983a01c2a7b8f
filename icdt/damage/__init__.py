"""Damage detection: a network's prediction, corrected by the user's point labels."""

DETECTION_FORMATS = ("png", "svg", "geojson", "csv")  # Here, so that `icdt --help` loads no torch.
