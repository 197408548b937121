"""Published test MAEs, by the data set and protocol that they belong to.

From Table 2 of "On the Expressive Power of Sparse Geometric MPNNs", whose baselines are MARCEL's.
"""

TARGETS = {
    "kraken": ("sterimol_B5", "sterimol_L", "sterimol_burB5", "sterimol_burL"),
    "drugs": ("ip", "ea", "chi"),
    "bde": ("binding_energy",),
}
# In the order of the targets above
FIGURES = {
    "lowest": {
        "SchNet (MARCEL)": (0.3293, 0.5458, 0.2295, 0.1861, 0.4394, 0.4207, 0.2243, 2.5488),
        "PaiNN (MARCEL)": (0.3443, 0.4471, 0.2395, 0.1673, 0.4505, 0.4495, 0.2324, 2.1261),
        "GemNet (MARCEL)": (0.2789, 0.3754, 0.1782, 0.1635, 0.4069, 0.3922, 0.1970, 1.6530),
    },
    "ensemble": {
        "Best with ensembles (MARCEL)": (0.2225, 0.3386, 0.1589, 0.0947, 0.4066, 0.3910, 0.2027, 1.4741)
    },
    "paper": {"EGenNet (its paper)": (0.1878, 0.1738, 0.1530, 0.0626, 0.3965, 0.3686, 0.2068, 0.3170)},
}


def published_figures(dataset: str | None, protocol: str) -> dict[str, dict[str, float]]:
    if dataset not in TARGETS:
        return {}
    every_target = [target for targets in TARGETS.values() for target in targets]
    return {
        name: {
            target: value
            for target, value in zip(every_target, values, strict=True)
            if target in TARGETS[dataset]
        }
        for name, values in FIGURES.get(protocol, {}).items()
    }
