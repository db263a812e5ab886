"""Boots QEMU guests that resemble EKS nodes, against a real API server and registry."""
