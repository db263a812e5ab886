"""Tests of what is shipped: packages, archives, Packer templates and workflows."""
