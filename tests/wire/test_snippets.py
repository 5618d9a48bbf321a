"""Runs the generated verification code, and the code in the docs, on sealed requests."""

import json
import subprocess
import time

import pytest

from dispatcher.wire.snippets import verification_code
from tests.support.tools import require_program
from tests.wire.samples import AWKWARD, PROFILES, SECRET, code_blocks, from_toml, seal

UNUSUAL = from_toml(r"""
    [profiles.quotes]
    extends = "standard"
    headers = { "X-'`$" = "workspace_id", X-Try = "attempt", X-Once = "attempt_id" }
    signature.signs = [
        { value = "\"'`${x}\\{id}%s" }, "workspace_id", "attempt", "attempt_id", "id", "id",
        "timestamp", "body",
    ]
    signature.joined_by = "\n"
    signature.prefix = "\"\\%$&"
    signature.timestamp_prefix = "$'\"="
    signature.separator = ";"

    [profiles.bare]
    extends = "ai-tasker"
    signature = { key = "ed25519", prefix = "" }
""")
CASES = {**PROFILES, "quotes": UNUSUAL["quotes"], "bare": UNUSUAL["bare"]}

NODE_RUNNER = """
import { readFileSync } from "node:fs";
const results = {};
for (const [name, { code, requests }] of Object.entries(JSON.parse(readFileSync(0)))) {
  const { verify } = await import(`data:text/javascript,${encodeURIComponent(code)}`);
  results[name] = {};
  for (const [label, [key, headers, body]] of Object.entries(requests)) {
    try {
      results[name][label] = Object.keys(verify(key, headers, Buffer.from(body)));
    } catch (error) {
      results[name][label] = "refused";
    }
  }
}
console.log(JSON.stringify(results));
"""


def requests_for(profile):
    """Requests by label. Those whose label starts with "good" must pass, and no other."""
    secrets = [profile.new_secret() for _ in range(3)]
    key, old_key, other_key = (profile.public_key(secret) or secret for secret in secrets)
    headers, body = seal(profile, secrets[:2], AWKWARD)
    signature = profile.signature.header
    requests = {
        "good": (key, headers, body),
        "good in capitals": (key, {name.upper(): text for name, text in headers.items()}, body),
        "good old key" if profile.rotation_grace else "dead old key": (old_key, headers, body),
        "another key": (other_key, headers, body),
        "empty key": ("", headers, body),
        "changed body": (key, headers, body + b" "),
        "no headers": (key, {}, body),
    }
    for junk in ("", "é", profile.signature.prefix, headers[signature][:40]):
        requests[f"signature {junk}"] = (key, {**headers, signature: junk}, body)
    for name, field in profile.headers.items():
        if field in profile.signed and not (field == "timestamp" and profile.name == "quotes"):
            changed = str(int(headers[name]) + 1) if field == "timestamp" else "x"
            requests[f"changed {field}"] = (key, {**headers, name: changed}, body)
    for age in (-400, -200, 200, 400):
        fine = abs(age) < 300 or "timestamp" not in profile.signed
        request = seal(profile, secrets[:1], at=int(time.time()) - age)
        requests[f"{'good' if fine else 'stale'} at {age}"] = (key, *request)
    return requests


def expected_for(requests):
    return {
        label: list(json.loads(body)) if label.startswith("good") else "refused"
        for label, (_, _, body) in requests.items()
    }


def define_verify(code):
    namespace = {}
    exec(code, namespace)
    return namespace["verify"]


@pytest.mark.parametrize("name", CASES)
def test_python(name):
    verify = define_verify(verification_code(CASES[name], "python"))
    requests, results = requests_for(CASES[name]), {}
    for label, request in requests.items():
        try:
            results[label] = list(verify(*request))
        except ValueError:
            results[label] = "refused"
    assert results == expected_for(requests)


def test_node():
    requests = {name: requests_for(profile) for name, profile in CASES.items()}
    job = {
        name: {"code": verification_code(profile, "node"), "requests": requests[name]}
        for name, profile in CASES.items()
    }
    output = subprocess.check_output(
        [require_program("node"), "--input-type=module", "--eval", NODE_RUNNER],
        input=json.dumps(job, default=bytes.decode),
        text=True,
    )
    assert json.loads(output) == {name: expected_for(requests[name]) for name in CASES}


def test_the_guide_shows_the_code_that_is_tested_here():
    standard = PROFILES["standard"]
    with_library, without = code_blocks("receivers.md", "python")
    assert without == verification_code(standard, "python")
    assert code_blocks("receivers.md", "js") == [verification_code(standard, "node")]
    assert define_verify(with_library)(SECRET, *seal(standard, [SECRET]))["data"] == {"id": 412}


def test_the_guides_request_is_what_is_sent():
    head, _, body = code_blocks("receivers.md", "http")[0].strip().partition("\n\n")
    shown = dict(line.split(": ") for line in head.splitlines()[1:])
    sent = seal(PROFILES["standard"], [SECRET], at=int(shown["webhook-timestamp"]))
    assert sent == (shown | {"User-Agent": "dispatcher"}, body.encode())


def test_the_profiles_in_the_docs_do_what_they_say():
    profiles = from_toml("\n".join(code_blocks("profiles.md", "toml")))

    def received(name):
        verify = define_verify(verification_code(profiles[name], "python"))
        return verify(SECRET, *seal(profiles[name], [SECRET]))

    assert received("eel")["app"] == "tasks"
    assert received("patient")["workspace"] == "acme"
    assert profiles["patient"].disable.after_failing_for is None
    assert received("acme") == {
        "event": "task.moved",
        "schema": 2,
        "user": None,
        "payload": {"id": 412},
    }
