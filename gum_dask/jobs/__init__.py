"""Clusters and pipelines."""
