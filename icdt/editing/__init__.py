"""The page's state, commands and jobs, independent of the web framework."""
