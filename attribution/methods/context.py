"""What a method may use besides the trajectory."""

from dataclasses import dataclass

from attribution.evidence import Evidence


@dataclass(frozen=True)
class Context:
    evidence: Evidence
