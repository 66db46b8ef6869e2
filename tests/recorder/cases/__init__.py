"""Drawing, exporting and comparing cases. Nothing here imports an upstream or PyTorch."""
