"""Black-box tests of the two programs, on real parts but without a boot."""
