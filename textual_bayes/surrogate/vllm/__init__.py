"""The surrogate on a vLLM server, reached over HTTP."""
