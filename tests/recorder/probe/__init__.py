"""Runs the start-up of an importable stack on a CPU. Importing `device` or a driver needs PyTorch."""
