"""The condition map: marks by class, their measurements and their outlines."""
