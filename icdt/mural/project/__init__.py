"""Project files, records and reports."""
