"""How a call runs on the arrays of each library in `einc.libraries`."""
