"""Joins the tables of `data.join` to series, without holding any of those tables in memory."""
