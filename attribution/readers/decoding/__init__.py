"""The first stage: bytes and Python objects become text, JSON values or tables. No format is known here."""
