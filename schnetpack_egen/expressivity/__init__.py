"""What networks and graphs can tell apart: hard pairs, Weisfeiler-Leman tests, separation experiments."""
