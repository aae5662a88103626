"""An owner JWT's `aud` and `iss` are validated when it has them (RFC 8725)."""

import json
import time

import jwt
import pytest
from safety_helpers import (
    INVALID_CREDENTIAL_MESSAGE,
    assert_error,
    assert_error_code,
    create_active_account,
    log_in,
    try_register,
)

from harness import assert_success, make_unique_name

OTHER_APPLICATION_URL = "https://billing.test"
SETTING_BY_CLAIM = {"aud": "A2A_OWNER_JWT_AUDIENCE", "iss": "A2A_OWNER_JWT_ISSUER"}


def sign_claims(hub, user, claims):
    """Signs at the JWS layer, because `jwt.encode` rejects a claim of an unexpected type."""
    payload = json.dumps({"sub": user, "exp": int(time.time()) + 600, **claims}).encode()
    return jwt.PyJWS().encode(payload, jwt.Key.load(hub.owner_jwt_secret, "HS256"), "HS256")


def assert_claims_accepted(hub, **claims):
    user = make_unique_name("user")
    token = sign_claims(hub, user, claims)
    assert_success(try_register(hub, owner=user, ownerToken=token))
    assert assert_success(hub.get("/relay/whoami", token))["userId"] == user


def assert_claims_rejected(hub, invalid_claim, **claims):
    user = make_unique_name("user")
    token = sign_claims(hub, user, claims)
    for response in (hub.get("/relay/whoami", token), try_register(hub, owner=user, ownerToken=token)):
        hint = assert_error_code(
            assert_error(response, 403, INVALID_CREDENTIAL_MESSAGE), 403, "INVALID_CREDENTIAL"
        ).json()["hint"]
        assert invalid_claim in hint
        assert SETTING_BY_CLAIM[invalid_claim] in hint


def test_a_token_with_only_sub_and_exp_is_accepted(hub):
    assert_claims_accepted(hub)


@pytest.mark.parametrize("suffix", ["", "/"], ids=["no slash", "trailing slash"])
def test_the_public_url_is_the_default_audience_and_issuer(hub, suffix):
    url = hub.url + suffix
    assert_claims_accepted(hub, aud=url)
    assert_claims_accepted(hub, iss=url)
    assert_claims_accepted(hub, aud=[OTHER_APPLICATION_URL, url], iss=url)


def test_another_audience_is_rejected(hub):
    for audience in (OTHER_APPLICATION_URL, [OTHER_APPLICATION_URL, "mobile"], f"{hub.url}/other", "", []):
        assert_claims_rejected(hub, "aud", aud=audience, iss=hub.url)


def test_another_issuer_is_rejected(hub):
    for issuer in (OTHER_APPLICATION_URL, f"{hub.url}/other", ""):
        assert_claims_rejected(hub, "iss", aud=hub.url, iss=issuer)


@pytest.mark.parametrize("claim", SETTING_BY_CLAIM)
@pytest.mark.parametrize("value", [7, {"url": OTHER_APPLICATION_URL}, [7]], ids=["number", "object", "number list"])
def test_a_claim_of_an_unexpected_type_is_not_treated_as_absent(hub, claim, value):
    assert_error(
        hub.get("/relay/whoami", sign_claims(hub, make_unique_name("user"), {claim: value})),
        403,
        INVALID_CREDENTIAL_MESSAGE,
    )


def test_configured_lists_replace_the_defaults_and_logins_still_work(hub, make_hub):
    replica = make_hub(
        replica_of=hub,
        A2A_OWNER_JWT_AUDIENCE="hub-api, hub-console",
        A2A_OWNER_JWT_ISSUER="https://sso.test https://backup-sso.test",
    )
    assert_claims_accepted(replica)
    assert_claims_accepted(replica, aud="hub-api", iss="https://sso.test")
    assert_claims_accepted(replica, aud=["mobile", "hub-console"], iss="https://backup-sso.test")
    assert_claims_rejected(replica, "aud", aud=hub.url)
    assert_claims_rejected(replica, "iss", iss=hub.url)
    assert_claims_rejected(replica, "aud", aud="https://sso.test")

    user = create_active_account(replica)
    assert assert_success(replica.get("/relay/whoami", log_in(replica, user)))["userId"] == user
