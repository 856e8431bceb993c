"""Elementary functions on any number of lanes, within 4 ulp, with the same bits in each."""
