"""Receivers' side of each signature. Nothing here shares code with the product.

Every function takes the raw body and headers in any case, returns the parsed body, and raises
BadSignature if the request is not genuine. Pass ``now`` (Unix seconds) when the daemon runs on
an injected clock.
"""

import hashlib
import hmac
import json
import subprocess
import time
from datetime import UTC, datetime
from unittest import mock

from tests.support.tools import TESTS, require_node_package, require_program

TOLERANCE = 300


class BadSignature(AssertionError):
    pass


def verify(profile_name, secret, headers, body, now=None):
    """For standard-ed25519, ``secret`` is the public key."""
    headers = {name.lower(): value for name, value in headers.items()}
    _VERIFIERS[profile_name](secret, headers, body, now)
    return json.loads(body)


def _require(condition, problem):
    if not condition:
        raise BadSignature(problem)


def _require_recent(timestamp, now):
    _require(abs((now or time.time()) - int(timestamp)) <= TOLERANCE, "the timestamp is stale")


def _require_hmac(header, label, key, text):
    digest = hmac.new(key.encode(), text, hashlib.sha256).hexdigest()
    _require(header == label + digest, "the signature does not match")


def _standard(secret, headers, body, now):
    import standardwebhooks.webhooks as reference
    import svix.webhooks as svix

    class Then(datetime):
        @classmethod
        def now(cls, tz=None):
            return datetime.fromtimestamp(now or time.time(), UTC)

    # svix hands the check to standardwebhooks, so one patch sets the time for both.
    with mock.patch.object(reference, "datetime", Then):
        for library in (reference, svix):
            try:
                library.Webhook(secret).verify(body, headers)
            except library.WebhookVerificationError as error:
                raise BadSignature(f"{library.__name__}: {error}") from None


def _eel(secret, headers, body, now):
    timestamp = headers["x-eel-timestamp"]
    text = timestamp.encode() + b"." + body
    _require_hmac(headers["x-eel-signature"], "v1=", secret.removeprefix("whsec_"), text)
    _require_recent(timestamp, now)


def _planely(secret, headers, body, now):
    timestamp = headers["x-planely-timestamp"]
    _require_hmac(
        headers["x-planely-signature"], "sha256=", secret, f"{timestamp}.".encode() + body
    )
    _require_recent(timestamp, now)


def _ai_tasker(secret, headers, body, now):
    _require_hmac(headers["x-ai-tasker-signature"], "sha256=", secret, body)


def _stripe(secret, headers, body, now):
    import stripe

    try:
        with mock.patch("time.time", return_value=now or time.time()):
            stripe.WebhookSignature.verify_header(
                body.decode(), headers["stripe-signature"], secret, TOLERANCE
            )
    except stripe.SignatureVerificationError as error:
        raise BadSignature(f"stripe: {error}") from None


def _slack(secret, headers, body, now):
    from slack_sdk.signature import Clock, SignatureVerifier

    clock = Clock()
    clock.now = lambda: now or time.time()
    _require(SignatureVerifier(secret, clock).is_valid_request(body, headers), "slack_sdk refused")


def _node_accepts(script, secret, headers, body):
    program = f"""
        import {{ readFileSync }} from "node:fs";
        const {{ secret, headers, hex }} = JSON.parse(readFileSync(0));
        const body = Buffer.from(hex, "hex");
        {script}
    """
    result = subprocess.run(
        [require_program("node"), "--input-type=module", "--eval", program],
        input=json.dumps({"secret": secret, "headers": headers, "hex": body.hex()}),
        cwd=TESTS,
        stdout=subprocess.PIPE,
        text=True,
        timeout=60,
        check=True,
    )
    return json.loads(result.stdout)


def _github(secret, headers, body, now):
    require_node_package("@octokit/webhooks-methods")
    script = """
        import { verify } from "@octokit/webhooks-methods";
        const valid = await verify(secret, body.toString(), headers["x-hub-signature-256"]);
        console.log(String(valid));
    """
    _require(_node_accepts(script, secret, headers, body), "@octokit/webhooks-methods refused")


def _ed25519(public_key, headers, body, now):
    _require(public_key.startswith("whpk_"), "not a public key")
    script = """
        import { createPublicKey, verify } from "node:crypto";
        const spki = Buffer.concat([
            Buffer.from("302a300506032b6570032100", "hex"), Buffer.from(secret.slice(5), "base64"),
        ]);
        const key = createPublicKey({ key: spki, format: "der", type: "spki" });
        const start = `${headers["webhook-id"]}.${headers["webhook-timestamp"]}.`;
        const text = Buffer.concat([Buffer.from(start), body]);
        const valid = headers["webhook-signature"].split(" ").map((entry) => entry.split(",")).some(
            ([label, value]) =>
                label === "v1a" && verify(null, text, key, Buffer.from(value, "base64")));
        console.log(String(valid));
    """
    _require(_node_accepts(script, public_key, headers, body), "Node's crypto refused")
    _require_recent(headers["webhook-timestamp"], now)


_VERIFIERS = {
    "standard": _standard,
    "standard-ed25519": _ed25519,
    "eel": _eel,
    "planely": _planely,
    "ai-tasker": _ai_tasker,
    "github": _github,
    "stripe": _stripe,
    "slack": _slack,
}
