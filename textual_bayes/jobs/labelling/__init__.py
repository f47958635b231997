"""The kind of run that labels many rows, through the predictor that serves `/predict`."""
