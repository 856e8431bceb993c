"""Wrong source: small changes to real programs, each of which must give a kernel or an error."""
