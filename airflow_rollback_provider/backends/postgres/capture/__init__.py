"""Capture triggers, which tell a tagged connection's writes from everyone else's."""
