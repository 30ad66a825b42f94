"""Run networks on devices: what training and prediction share."""
