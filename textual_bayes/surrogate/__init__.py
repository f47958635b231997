"""The open model that supplies the probabilities which hosted models hide."""
