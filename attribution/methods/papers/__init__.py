"""Methods reproduced or adapted from papers."""
