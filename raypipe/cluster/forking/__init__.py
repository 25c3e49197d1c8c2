"""Forking a private cluster's worker processes from one that has done their imports."""
