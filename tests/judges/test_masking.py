"""Credentials are found by their format or their name, and stay out of prompts."""

import pytest

from attribution import attribute
from attribution.judges import mask
from tests.judges.runs import lines, run_of

SECRETS = [
    "sk-" + "proj-A1b2C3d4" * 3,
    "AKIA" + "ABCDEFGH23456789",
    "ghp_" + "a1B2" * 9,
    "eyJ" + "abcdefghij.klmnopqrst.uvwxyz0123",
    "-----BEGIN " + "PRIVATE KEY-----\nMIIEvQIBADANBg\n-----END PRIVATE KEY-----",
]


@pytest.mark.parametrize("secret", SECRETS)
def test_a_credential_is_masked_by_its_format(secret):
    assert mask(f"Use {secret}, please.") == "Use [secret], please."


def test_a_credential_is_masked_by_its_name_and_ordinary_text_is_left_alone():
    text = 'password=hunter2hunter2 {"api_key": "abcdefghijkl"} Bearer abc123def456 postgres://me:letmein@db/x'
    assert mask(text) == 'password=[secret] {"api_key": "[secret]"} Bearer [secret] postgres://me:[secret]@db/x'
    plain = (
        'task-management-dashboard-v2 api_key=os.environ["KEY"] max_tokens=10000000 token: something http://a:80/b@c'
    )
    assert mask(plain) == plain


@pytest.mark.parametrize("masking", [True, False])
def test_credentials_stay_out_of_prompts_unless_that_is_switched_off(model_server, masking):
    run = run_of(*lines(3, 1), ("Clerk", f"I used {SECRETS[0]}."), task=f"Log in with {SECRETS[1]}. Then add up.")
    verdict = attribute(run, "blade", symptom=SECRETS[2], mask_secrets=masking, **model_server.chat)
    assert [bool(model_server.asked(secret)) for secret in SECRETS[:3]] == [not masking] * 3
    assert ("credentials masked in the prompt" in verdict.notes) == masking
