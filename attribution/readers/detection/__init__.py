"""The second stage: finding the runs in a value, a text or a table, by offering its parts to each format."""
