"""The Misstep dashboard. `misstep ui` starts it."""
