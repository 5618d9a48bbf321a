import hmac
import json
import subprocess
import sys
from base64 import b64decode, b64encode
from urllib.parse import unquote
from uuid import RFC_4122, UUID

import pytest
import stripe
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from dispatcher.wire import load_profiles
from tests.support.verifiers import BadSignature, verify
from tests.wire.samples import AWKWARD, EVENT, PROFILES, SECRET, seal

quickly = settings(derandomize=True, max_examples=40, deadline=None, database=None)
json_values = st.recursive(
    st.none() | st.integers() | st.text('{}[]:,"\\ é\ud800a', max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.just("app"), inner),
    max_leaves=4,
)


@pytest.mark.parametrize("name", PROFILES)
def test_an_independent_verifier_accepts_it_and_refuses_a_change(name):
    profile = PROFILES[name]
    secret = profile.new_secret()
    key = profile.public_key(secret) or secret
    headers, body = seal(profile, [secret], AWKWARD)
    assert AWKWARD.data in body
    assert verify(name, key, headers, body) == json.loads(body)
    with pytest.raises(BadSignature):
        verify(name, key, headers, body.replace(b"1.10", b"1.1"))


def test_stripes_library_reads_the_example_as_an_event():
    event = replace(EVENT, data=b'{"object": {"id": "in_1"}}')
    headers, body = seal(PROFILES["stripe"], [SECRET], event)
    parsed = stripe.Webhook.construct_event(body, headers["Stripe-Signature"], SECRET)
    assert (parsed.type, parsed.data.object.id) == ("task.moved", "in_1")


@pytest.mark.parametrize("name", ["standard", "eel", "planely", "stripe", "slack"])
def test_verifiers_judge_age_by_the_time_they_are_given(name):
    request = seal(PROFILES[name], [SECRET], at=1_000_000_000)
    assert verify(name, SECRET, *request, now=1_000_000_100)
    with pytest.raises(BadSignature):
        verify(name, SECRET, *request)


@pytest.mark.parametrize("name", ["standard", "stripe"])
def test_both_secrets_sign_during_a_rotation(name):
    secrets = [PROFILES[name].new_secret(), SECRET]
    request = seal(PROFILES[name], secrets)
    assert all(verify(name, secret, *request) for secret in secrets)


@pytest.mark.parametrize("name", ["eel", "planely", "ai-tasker"])
def test_without_a_grace_the_old_secret_never_signs(name):
    new = PROFILES[name].new_secret()
    request = seal(PROFILES[name], [new, SECRET])
    assert verify(name, new, *request)
    with pytest.raises(BadSignature):
        verify(name, SECRET, *request)


@pytest.mark.parametrize("key_size", [8, 63, 64, 65, 1024])
def test_hmac_agrees_with_the_standard_library_at_the_edges(key_size):
    for size in (2, 2046, 2047, 2048, 4094, 4095, 1 << 20):
        event = replace(EVENT, data=b'"%b"' % (b"0123456789" * size)[: size - 2])
        headers, body = seal(PROFILES["github"], ["k" * key_size], event)
        expected = hmac.digest(b"k" * key_size, body, "sha256").hex()
        assert headers["X-Hub-Signature-256"] == f"sha256={expected}"


def test_delivery_id_differs_by_workspace_event_and_endpoint_alone():
    def delivery_id(endpoint="ep_1", **changes):
        body = PROFILES["planely"].body(replace(EVENT, **changes), endpoint)
        return UUID(json.loads(body)["deliveryId"])

    ids = {delivery_id(), delivery_id("ep_2"), delivery_id(workspace_id="other")}
    ids |= {delivery_id(id=str(number)) for number in range(100)}
    assert len(ids) == 103
    assert {(one.version, one.variant) for one in ids} == {(4, RFC_4122)}
    assert delivery_id(type="x", data=b"1", created_at=5, occurred_at=5) == delivery_id()


def test_eel_has_a_new_uuid_for_each_attempt():
    ids = {UUID(seal(PROFILES["eel"], [SECRET])[0]["X-Eel-Delivery"]) for _ in range(50)}
    assert len(ids) == 50
    assert {one.version for one in ids} == {4}


def test_extra_headers_replace_the_default_user_agent_but_none_of_the_profiles():
    extra = {"user-agent": "mine 100%", "Authorization": "Bearer %s", "Webhook-ID": "forged"}
    headers, _ = seal(PROFILES["standard"], [SECRET], extra=extra)
    assert headers.items() >= {("user-agent", "mine 100%"), ("Authorization", "Bearer %s")}
    assert headers["webhook-id"] == "evt_412"
    assert seal(PROFILES["eel"], [SECRET], extra=extra)[0]["User-Agent"] == "Eel-Webhooks/1"


def test_a_workspace_and_constants_stay_text():
    changes = {
        "headers": {"X-Workspace": "workspace_id", "X-%": {"value": "%(id)b"}},
        "body": {'"%s': {"value": {"a": ["%d", False]}}},
    }
    headers, body = seal(load_profiles({"standard": changes})["standard"], [SECRET], AWKWARD)
    assert unquote(headers["X-Workspace"]) == AWKWARD.workspace_id
    assert headers["X-%"] == "%(id)b"
    assert json.loads(body)['"%s'] == {"a": ["%d", False]}


@quickly
@given(st.dictionaries(st.sampled_from(["actor", "app", "version", "\ud800", ":"]), json_values))
def test_any_meta_reaches_the_body(meta):
    event = replace(EVENT, meta=json.dumps(meta, indent=1))
    body = json.loads(PROFILES["eel"].body(event, "ep_1"))
    for name, default in {"actor": None, "app": None, "version": 1}.items():
        assert body[name] == meta.get(name, default)


@pytest.mark.parametrize(
    "actor",
    ["1e999", "9" * 5000, '"\\ud800"', "[" * 20_000 + "]" * 20_000],
    ids=["huge", "long", "surrogate", "deep"],
)
@pytest.mark.parametrize("neighbour", ["", '"\\udc00": 0,'])
def test_meta_that_parsers_choke_on_is_copied(actor, neighbour):
    meta = f' {{{neighbour} "actor": 0, "\\u0061ctor" :\n {actor} \n}} '
    body = PROFILES["eel"].body(replace(EVENT, meta=meta), "ep_1")
    assert f'"actor":{actor},"data"'.encode() in body


@pytest.mark.parametrize(
    ("name", "secret"),
    [
        ("standard", "whsec_" + b64encode(bytes(range(24))).decode()),
        ("standard", SECRET.rstrip("=")),
        ("standard", SECRET.removeprefix("whsec_")),
        ("eel", "whsec_not base64!"),
        ("planely", "пароль пароль"),
        ("ai-tasker", "0123abcd" * 8),
    ],
)
def test_secrets_that_teams_already_have(name, secret):
    PROFILES[name].check_secret(secret)
    assert verify(name, secret, *seal(PROFILES[name], [secret]))


@pytest.mark.parametrize(
    ("name", "secret"),
    [
        ("standard", "whsec_c2hvcnQ="),
        ("standard", SECRET + "\n"),
        ("standard", "plain text that is long enough to be a key"),
        ("standard", SECRET.replace("whsec_", "whsk_")),
        ("eel", "whsec_tiny"),
        ("planely", "trailing newline\n"),
        ("planely", "half a pair \ud800"),
        ("planely", "x" * 1025),
        ("standard-ed25519", SECRET),
        ("standard-ed25519", SECRET.replace("whsec_", "whpk_")),
        ("standard-ed25519", "whsk_" + b64encode(bytes(64)).decode()),
    ],
    ids=lambda text: ascii(text[:20]),
)
def test_an_unfit_secret_is_refused_without_being_quoted(name, secret):
    with pytest.raises(ValueError, match=r"^secret ") as refusal:
        PROFILES[name].check_secret(secret)
    assert secret[6:] not in str(refusal.value)


def test_new_secrets():
    for profile in PROFILES.values():
        prefix, _, key = profile.new_secret().partition("_")
        assert prefix == ("whsk" if profile.name == "standard-ed25519" else "whsec")
        assert len(b64decode(key, validate=True)) == 32
        assert profile.new_secret() != profile.new_secret()
    assert PROFILES["standard"].public_key(SECRET) is None


def test_ed25519_takes_a_seed_or_a_whole_key_pair():
    profile = PROFILES["standard-ed25519"]
    seed = profile.new_secret()
    public = profile.public_key(seed)
    pair = "whsk_" + b64encode(b64decode(seed[5:]) + b64decode(public[5:])).decode()
    assert profile.public_key(pair) == public
    assert seal(profile, [pair], at=1) == seal(profile, [seed], at=1)


def test_cryptography_is_not_loaded_until_it_is_needed():
    script = """
import sys
from dispatcher.wire import Sealer, load_profiles
profile = load_profiles({})["standard"]
Sealer(profile, "ep_1", [profile.new_secret()], {})
print("cryptography" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"


@pytest.mark.parametrize("name", ["standard", "eel", "planely"])
def test_a_private_key_is_no_shared_secret(name):
    with pytest.raises(ValueError, match="secret must"):
        PROFILES[name].check_secret("whsk_" + b64encode(bytes(32)).decode())
