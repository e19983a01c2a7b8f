"""Colour spaces, ICC profiles, transfer functions, HDR and LUTs."""
