"""Other responses, with the function's weights as unknowns: ep, vem and the density for NUTS."""
