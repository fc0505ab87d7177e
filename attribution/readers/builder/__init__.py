"""What every format uses to turn a document into runs."""
