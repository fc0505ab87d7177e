"""The logs of agent frameworks and model APIs. `detect.py` lists every format."""
