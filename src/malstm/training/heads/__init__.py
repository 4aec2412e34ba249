"""Fitting the link function, calibration, threshold and classifier of `malstm.heads`."""
