"""Reading examples from what people have. Start at `examples.py`."""
