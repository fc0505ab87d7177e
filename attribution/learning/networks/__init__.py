"""StepFinder and ASCon. Each is written twice: in numpy to run (`inference`), and in PyTorch to train."""
