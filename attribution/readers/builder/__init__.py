"""What formats are written with: the document that they are shown, the draft that they fill in, and shared steps."""
