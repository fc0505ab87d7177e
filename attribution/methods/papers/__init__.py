"""Methods reproduced or adapted from papers.

All prompts are Misstep's own, all steps are numbered, and the expected answer is hidden unless the user asks for it.
Each module says how else it differs from its paper. The published scores that they quote, for the Algorithm-Generated
and then the Hand-Crafted half of Who&When, come from other prompts and models than ours.
"""
