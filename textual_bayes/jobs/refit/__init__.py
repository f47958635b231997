"""The refit, which makes a new job from an old one, new labels and new models."""
