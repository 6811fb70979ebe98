"""Scoring transactions, and storing the decisions before responding."""
