"""Profiles and events that the wire tests share."""

import re
import time
import tomllib

from msgspec.structs import replace

from dispatcher.config import load_config
from dispatcher.model import Event
from dispatcher.wire import Sealer, load_profiles
from tests.support.tools import ROOT

SECRET = "whsec_AAECAwQFBgcICQoLDA0ODxAREhMUFRYXGBkaGxwdHh8="
EVENT = Event(
    workspace_id="acme",
    id="evt_412",
    type="task.moved",
    data=b'{"id": 412}',
    meta=None,
    occurred_at=1788962531412,
    created_at=1788962531999,
)
AWKWARD = replace(
    EVENT,
    workspace_id='é "😀"\r\n\0%s',
    type='a"b\\c %(id)b',
    data='{ "я":"😀 {timestamp} %s",\n"n": [1.10, 123456789012345678901234567890] }'.encode(),
    meta='{"actor": {"id" : 1.10}, "version":2e0 ,"app":"\\u0074asks"}',
)


def example(name):
    return load_config(ROOT / "examples" / f"{name}.toml")


def from_toml(text):
    return load_profiles(tomllib.loads(text)["profiles"])


def code_blocks(page, language):
    blocks = re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.S)
    assert blocks
    return blocks


def seal(profile, secrets, event=EVENT, *, attempt=1, at=None, endpoint="ep_1", extra=None):
    sealer = Sealer(profile, endpoint, secrets, extra or {})
    lines, body = sealer.seal(event, attempt, at or int(time.time()))
    assert re.fullmatch(rb"([!-9;-~]+: [ -~]+\r\n)+", lines)
    pairs = [line.split(": ", 1) for line in lines.decode().splitlines()]
    assert len({name.lower() for name, _ in pairs}) == len(pairs)
    return dict(pairs), body


PROFILES = load_profiles(
    {name: example(name).profiles[name] for name in ("github", "stripe", "slack")}
)
