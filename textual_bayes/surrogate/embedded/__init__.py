"""The surrogate in this process, on transformers. Only this package imports torch."""
