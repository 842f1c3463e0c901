"""Builders and samples of models for the tests."""
