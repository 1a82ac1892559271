"""The launcher for Kubernetes Jobs."""
