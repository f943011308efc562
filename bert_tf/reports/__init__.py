"""`report.html`: how a run went, and what to try next."""
