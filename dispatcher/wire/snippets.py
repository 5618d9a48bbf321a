"""Writes the code with which a receiver verifies a profile's requests.

It defines ``verify(secret, headers, body)``, which returns the parsed body or raises.
"""

from json import dumps as quoted  # for ASCII text, a string literal in both languages
from typing import Literal

from dispatcher.wire.keys import PUBLIC_PREFIX, SECRET_PREFIX
from dispatcher.wire.layout import Constant
from dispatcher.wire.profile import Profile

TOLERANCE = 300  # seconds

# The variable that holds a signed field, where that is not the field's own name.
_PYTHON_NAMES = {"id": "event_id"}
_NODE_NAMES = {
    "id": "eventId",
    "attempt_id": "attemptId",
    "delivery_id": "deliveryId",
    "workspace_id": "workspaceId",
}

_FORGED = '"the signature does not match"'
_STALE = '"the timestamp is missing or not within five minutes of now"'
_NO_SECRET = '"the secret is empty"'


def verification_code(profile: Profile, language: Literal["python", "node"]) -> str:
    lines = {"python": _python, "node": _node}[language](profile)
    return "\n".join(lines) + "\n"


def _signed_headers(profile: Profile) -> dict[str, str]:
    """Each signed field with the literal of its header's name, but for an inline timestamp."""
    carriers = {field: name for name, field in profile.headers.items() if isinstance(field, str)}
    if profile.signature.timestamp_prefix:
        carriers.pop("timestamp", None)
    return {
        field: quoted(carriers[field].lower())
        for field in profile.signed
        if isinstance(field, str) and field in carriers
    }


def _signed_parts(profile: Profile, variables: dict[str, str]) -> str:
    """A list whose items, once joined, come before the body."""
    parts = [
        quoted(part.value) if isinstance(part, Constant) else variables.get(part, part)
        for part in profile.signed
    ]
    return "[" + ", ".join([*parts, '""']) + "]"


def _python(profile: Profile) -> list[str]:
    signature = profile.signature
    asymmetric = signature.key == "ed25519"
    timed = "timestamp" in profile.signed
    modules = {
        "base64": asymmetric or "base64" in (signature.key, signature.encoding),
        "hmac": not asymmetric,
        "json": True,
        "time": timed,
    }
    head = [f"import {module}" for module, needed in modules.items() if needed]
    if asymmetric:
        head += [
            "",
            "from cryptography.exceptions import InvalidSignature",
            "from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey",
        ]
    head += ["", "", f"def verify({'public_key' if asymmetric else 'secret'}, headers, body):"]

    header = f'headers.get({quoted(signature.header.lower())}, "")'
    entries = f"{header}.split({quoted(signature.separator)})"
    code = [
        '"""Return the parsed body, or raise ValueError. Pass the raw bytes of the body."""',
        "headers = {name.lower(): value for name, value in headers.items()}",
        f"signatures = {entries if signature.separator else f'[{header}]'}",
    ]
    for field, name in _signed_headers(profile).items():
        code.append(f'{_PYTHON_NAMES.get(field, field)} = headers.get({name}, "")')
    if label := signature.timestamp_prefix:
        code.append(f"timestamp = signatures.pop(0).removeprefix({quoted(label)})")
    if timed:
        code += [
            f"if not timestamp.isdecimal() or abs(time.time() - float(timestamp)) > {TOLERANCE}:",
            f"    raise ValueError({_STALE})",
        ]
    signed = "body"
    if profile.signed:
        signed = "signed"
        parts = _signed_parts(profile, _PYTHON_NAMES)
        code.append(f"signed = {quoted(signature.joined_by)}.join({parts}).encode() + body")
    code += (_python_ed25519 if asymmetric else _python_hmac)(profile, signed)
    return head + [f"    {line}" for line in code]


def _python_hmac(profile: Profile, signed: str) -> list[str]:
    signature = profile.signature
    bare = f"secret.removeprefix({quoted(SECRET_PREFIX)})"
    key = {
        "text": "secret.encode()",
        "text-after-prefix": f"{bare}.encode()",
        "base64": f'base64.b64decode({bare} + "==")',
    }[signature.key]
    digest = "digest.hex()" if signature.encoding == "hex" else "base64.b64encode(digest).decode()"
    return [
        f"key = {key}",
        "if not key:",
        f"    raise ValueError({_NO_SECRET})",
        f'digest = hmac.digest(key, {signed}, "sha256")',
        f"expected = ({quoted(signature.prefix)} + {digest}).encode()",
        "if not any(hmac.compare_digest(given.encode(), expected) for given in signatures):",
        f"    raise ValueError({_FORGED})",
        "return json.loads(body)",
    ]


def _python_ed25519(profile: Profile, signed: str) -> list[str]:
    signature = profile.signature
    decode = "bytes.fromhex" if signature.encoding == "hex" else "base64.b64decode"
    return [
        f"raw_key = base64.b64decode(public_key.removeprefix({quoted(PUBLIC_PREFIX)}))",
        "key = Ed25519PublicKey.from_public_bytes(raw_key)",
        "for given in signatures:",
        "    try:",
        f"        key.verify({decode}(given.removeprefix({quoted(signature.prefix)})), {signed})",
        "    except (InvalidSignature, ValueError):",
        "        continue",
        "    return json.loads(body)",
        f"raise ValueError({_FORGED})",
    ]


def _node(profile: Profile) -> list[str]:
    signature = profile.signature
    asymmetric = signature.key == "ed25519"
    header = f"header({quoted(signature.header.lower())})"
    entries = f"{header}.split({quoted(signature.separator)})"
    code = [
        'const header = (name) => new Headers(headers).get(name) ?? "";',
        f"const signatures = {entries if signature.separator else f'[{header}]'};",
    ]
    for field, name in _signed_headers(profile).items():
        code.append(f"const {_NODE_NAMES.get(field, field)} = header({name});")
    if label := signature.timestamp_prefix:
        code.append(f'const timestamp = signatures.shift().replace({quoted(label)}, "");')
    if "timestamp" in profile.signed:
        age = "Math.abs(Date.now() / 1000 - timestamp)"
        code += [
            rf"if (!/^\d+$/.test(timestamp) || {age} > {TOLERANCE}) {{",
            f"  throw new Error({_STALE});",
            "}",
        ]
    signed = "body"
    if profile.signed:
        signed = "signed"
        parts = _signed_parts(profile, _NODE_NAMES)
        code += [
            f"const start = {parts}.join({quoted(signature.joined_by)});",
            "const signed = Buffer.concat([Buffer.from(start), body]);",
        ]
    code += (_node_ed25519 if asymmetric else _node_hmac)(profile, signed)
    code += [f"if (!valid) throw new Error({_FORGED});", "return JSON.parse(body.toString());"]
    return [
        'import crypto from "node:crypto";',
        "",
        "// Returns the parsed body, or throws. Pass the raw body as a Buffer.",
        f"export function verify({'publicKey' if asymmetric else 'secret'}, headers, body) {{",
        *(f"  {line}" for line in code),
        "}",
    ]


def _node_hmac(profile: Profile, signed: str) -> list[str]:
    signature = profile.signature
    bare = f'secret.replace(/^{SECRET_PREFIX}/, "")'
    key = {"text": "secret", "text-after-prefix": bare, "base64": f'{bare}, "base64"'}
    mac = f'crypto.createHmac("sha256", key).update({signed})'
    return [
        f"const key = Buffer.from({key[signature.key]});",
        f"if (key.length === 0) throw new Error({_NO_SECRET});",
        f"const digest = {mac}.digest({quoted(signature.encoding)});",
        f"const expected = Buffer.from({quoted(signature.prefix)} + digest);",
        "const valid = signatures",
        "  .map((given) => Buffer.from(given))",
        "  .filter((given) => given.length === expected.length)",
        "  .some((given) => crypto.timingSafeEqual(given, expected));",
    ]


def _node_ed25519(profile: Profile, signed: str) -> list[str]:
    prefix, encoding = quoted(profile.signature.prefix), quoted(profile.signature.encoding)
    return [
        f'const rawKey = Buffer.from(publicKey.replace(/^{PUBLIC_PREFIX}/, ""), "base64");',
        'const jwk = { kty: "OKP", crv: "Ed25519", x: rawKey.toString("base64url") };',
        'const key = crypto.createPublicKey({ key: jwk, format: "jwk" });',
        "const valid = signatures",
        f'  .map((given) => Buffer.from(given.replace({prefix}, ""), {encoding}))',
        f"  .some((given) => crypto.verify(null, {signed}, key, given));",
    ]
