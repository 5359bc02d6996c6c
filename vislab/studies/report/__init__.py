"""A study's verdicts, tables and page."""
