"""This machine's folders, processes and devices, and its clients for git and Prometheus."""
