"""The state of the mural tab."""
