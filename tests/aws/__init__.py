"""Black-box tests of the commands that call AWS."""
