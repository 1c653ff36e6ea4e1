"""Normal responses, with the function integrated out: ml, em and the density for NUTS."""
