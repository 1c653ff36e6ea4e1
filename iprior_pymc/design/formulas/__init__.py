"""Reading a formula, which is never run as code."""
