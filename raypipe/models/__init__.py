"""Model kinds, a folder each, behind the protocol in job_model.py."""
