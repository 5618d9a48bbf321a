"""Receivers have stored these bytes. A change here breaks retries that span an upgrade."""

import pytest

from tests.wire.samples import AWKWARD, EVENT, PROFILES, SECRET, seal

STANDARD = '{"type":"task.moved","timestamp":"2026-09-09T14:02:11.412Z","data":{"id": 412}}'
BODIES = {
    "standard": STANDARD,
    "standard-ed25519": STANDARD,
    "eel": '{"id":"evt_412","type":"task.moved","version":1,"app":null,"workspace_id":"acme",'
    '"occurred_at":"2026-09-09T14:02:11.412Z","actor":null,"data":{"id": 412}}',
    "planely": '{"event":"task.moved","deliveryId":"697340ce-bcce-4e71-bdb8-bd88f80cc8a4",'
    '"sentAt":"2026-09-09T14:02:11.999Z","projectId":"acme","data":{"id": 412}}',
    "ai-tasker": '{"id":"evt_412","event":"task.moved","createdAt":"2026-09-09T14:02:11.999Z",'
    '"data":{"id": 412}}',
    "github": '{"id": 412}',
    "stripe": '{"id":"evt_412","object":"event","type":"task.moved","created":1788962531,'
    '"data":{"id": 412}}',
    "slack": '{"type":"event_callback","team_id":"acme","event_id":"evt_412",'
    '"event_time":1788962531,"event":{"id": 412}}',
}
HEADERS = {
    "standard": {
        "webhook-id": "evt_412",
        "webhook-timestamp": "1788962532",
        "User-Agent": "dispatcher",
    },
    "eel": {
        "User-Agent": "Eel-Webhooks/1",
        "X-Eel-Event": "task.moved",
        "X-Eel-Event-Id": "evt_412",
        "X-Eel-Attempt": "3",
        "X-Eel-Timestamp": "1788962532",
    },
    "planely": {
        "x-planely-event": "task.moved",
        "x-planely-delivery": "697340ce-bcce-4e71-bdb8-bd88f80cc8a4",
        "x-planely-timestamp": "1788962532",
        "User-Agent": "dispatcher",
    },
    "ai-tasker": {
        "x-ai-tasker-event": "task.moved",
        "x-ai-tasker-event-id": "evt_412",
        "User-Agent": "dispatcher",
    },
}


@pytest.mark.parametrize("name", PROFILES)
def test_body(name):
    profile = PROFILES[name]
    assert profile.body(EVENT, "ep_1") == BODIES[name].encode()
    for attempt in (1, 7):
        _, body = seal(profile, [profile.new_secret()], attempt=attempt, at=attempt)
        assert body == BODIES[name].encode()


@pytest.mark.parametrize("name", HEADERS)
def test_headers(name):
    profile = PROFILES[name]
    headers, _ = seal(profile, [SECRET], attempt=3, at=1788962532)
    assert {name.lower() for name in headers} == profile.header_names | {"user-agent"}
    del headers[profile.signature.header]
    headers.pop("X-Eel-Delivery", None)
    assert headers == HEADERS[name]


def test_escapes_and_meta():
    envelope = (
        r'{"id":"evt_412","type":"a\"b\\c %(id)b","version":2e0,"app":"\u0074asks",'
        r'"workspace_id":"é \"😀\"\r\n\u0000%s","occurred_at":"2026-09-09T14:02:11.412Z",'
        r'"actor":{"id" : 1.10},"data":'
    )
    assert PROFILES["eel"].body(AWKWARD, "ep_1") == envelope.encode() + AWKWARD.data + b"}"
