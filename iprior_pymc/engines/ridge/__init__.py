"""Ridge regression: CAVI, the exact posterior and the densities for ADVI and NUTS."""
