"""Metropolis-Hastings over prompts. `docs/method.md` gives the mathematics; `kernel.step` is the heart."""
