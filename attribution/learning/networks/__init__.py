"""StepFinder and ASCon. Each is written twice: in numpy to run, and in PyTorch (`*_torch.py`) to train."""
