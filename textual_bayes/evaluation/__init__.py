"""How good a confidence is: metrics with intervals, and the baselines to compare it with."""
