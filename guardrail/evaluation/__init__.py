"""Labelled sets, metrics, calibration and the audit. All private: the commands are the interface."""
