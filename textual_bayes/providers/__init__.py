"""Hosted chat models, over HTTP."""
