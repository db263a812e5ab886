"""What `export` writes, held against each tool's own checks."""
