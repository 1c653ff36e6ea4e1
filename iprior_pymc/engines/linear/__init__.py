"""What the selection and ridge engines share: a posterior of coefficients."""
