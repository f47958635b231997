"""The real model that tests download and run."""

SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
