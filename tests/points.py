"""From natural values to the point at which a PyMC model's compiled functions take them."""

import pymc as pm

PLAIN = {"mode": "FAST_COMPILE"}  # no Numba, for graphs that are evaluated once


def point_of(model, posterior):
    """Transform a posterior's first draw. Some transforms follow the variables before them."""
    natural = {each: posterior[each.name].to_numpy()[0, 0] for each in model.free_RVs}
    point = {}
    for variable, value in natural.items():
        if transform := model.rvs_to_transforms[variable]:
            moved = transform.forward(pm.math.as_tensor(value), *variable.owner.inputs)
            value = moved.eval(natural, on_unused_input="ignore", **PLAIN)
        point[model.rvs_to_values[variable].name] = value
    return point
