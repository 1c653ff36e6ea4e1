"""Named parameters, with their transforms and priors."""
