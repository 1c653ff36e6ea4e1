"""What the models share, and so all that a fit or a graph may ask of one."""
