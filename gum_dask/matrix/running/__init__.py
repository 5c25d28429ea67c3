"""Passes over blocks, the same on threads and on a cluster, and the room that their results take."""
