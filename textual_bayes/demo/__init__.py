"""The demo's task. Its examples were written for this project, and are model-labelled."""
