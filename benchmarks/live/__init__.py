"""The large cluster on a real API server."""
