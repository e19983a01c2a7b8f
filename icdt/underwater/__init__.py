"""Colour restoration for dive photos and clips."""
