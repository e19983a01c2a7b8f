"""The state of the underwater tab."""
