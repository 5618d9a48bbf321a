import json

import pytest

from dispatcher.errors import ConfigError
from dispatcher.wire import load_profiles
from tests.wire.samples import EVENT, PROFILES, example, from_toml

SECOND, MINUTE, HOUR, DAY = 1000, 60_000, 3_600_000, 86_400_000


@pytest.mark.parametrize(
    ("name", "timeout", "test_event", "grace", "waits", "not_retried"),
    [
        (
            "standard",
            15,
            "webhook.test",
            DAY,
            "5 300 1800 7200 18000 36000 50400 72000 86400",
            {410},
        ),
        ("eel", 5, "ping", 0, "30 120 600 3600 21600 21600", set(range(400, 500)) - {429}),
        ("planely", 5, "ping", 0, "1 2 4", set()),
        ("ai-tasker", 10, "webhook.test", 0, "", {None, *range(300, 600)}),
    ],
)
def test_built_in_timing(name, timeout, test_event, grace, waits, not_retried):
    profile = PROFILES[name]
    assert profile.timeout == timeout * SECOND
    assert (profile.test_event, profile.rotation_grace) == (test_event, grace)
    assert profile.retry.waits == tuple(int(wait) * SECOND for wait in waits.split())
    failures = [None, *range(300, 600)]
    assert {status for status in failures if not profile.retry.retries(status)} == not_retried


@pytest.mark.parametrize(
    ("name", "retry", "disable"),
    [
        ("standard", (0.1, HOUR, HOUR), ({410}, None, 5 * DAY)),
        ("standard-ed25519", (0.1, HOUR, HOUR), ({410}, None, 5 * DAY)),
        ("eel", (0, 0, None), (set(), 20, None)),
        ("planely", (0, 0, None), (set(), None, None)),
        ("ai-tasker", (0, 0, None), (set(), None, None)),
    ],
)
def test_built_in_rules(name, retry, disable):
    rules = PROFILES[name].retry
    assert (rules.jitter, rules.retry_after_cap, rules.on_recovery_after) == retry
    rules = PROFILES[name].disable
    assert (rules.statuses, rules.after_failures, rules.after_failing_for) == disable


def test_changes_to_a_built_in_reach_its_heirs_and_keep_the_order_of_keys():
    profiles = from_toml("""
        [profiles.mine]
        extends = "eel"
        body = { actor = false, extra = { value = false } }
        disable.after_failures = false
        [profiles.eel]
        body.app = { meta = "app", default = "tasks" }
        retry.waits = ["1m"]
    """)
    body = json.loads(profiles["mine"].body(EVENT, "ep_1"))
    assert " ".join(body) == "id type version app workspace_id occurred_at data extra"
    assert (body["app"], body["extra"]) == ("tasks", False)
    assert profiles["mine"].retry.waits == (MINUTE,)
    assert not profiles["mine"].retry.retries(404)
    assert profiles["mine"].disable.after_failures is None
    assert profiles["eel"].disable.after_failures == 20
    assert load_profiles({})["eel"].retry == PROFILES["eel"].retry


@pytest.mark.parametrize(
    ("line", "error"),
    [
        ('timeuot = "1s"', ": unknown key `timeuot`"),
        ("timeout = 5", ".timeout: '5' is not a duration"),
        ('timeout = "0s"', ".timeout: must be between"),
        ('test_event = "a\\n"', ".test_event: "),
        ('rotation_grace = "1h"', ".rotation_grace: two signatures"),
        ('body = "type"', ".body: "),
        ("body = false", ": missing key `body`"),
        ('body.at = "timestamp"', ".body.at: timestamp changes with each attempt"),
        ('body.n = "attempt"', ".body.n: attempt changes"),
        ('body.n = "attempt_id"', ".body.n: attempt_id changes"),
        ('body.x = "nonsense"', ".body.x: expected a constant"),
        ("body.x = 1", ".body.x: expected a constant"),
        ("body.x = { value = nan }", ".body.x: JSON has no"),
        ('body.x = { meta = "a", default = 2026-01-01 }', ".body.x: JSON has no"),
        ('body.x = { meta = "a", defualt = 1 }', ".body.x: expected { meta"),
        ("body.x = false", ".body.x: false removes"),
        ('headers.X = "data"', ".headers.X: expected a constant"),
        ('headers.X = { meta = "actor" }', ".headers.X: expected a constant"),
        ("headers.X = { value = 1 }", ".headers.X: the value must be"),
        ('headers.X = { value = "a\\r\\nB: c" }', ".headers.X: the value of X"),
        ('headers.X = { value = "a\\n" }', ".headers.X: the value of X"),
        ('headers."a:b" = "id"', ".headers.a:b: a header's name"),
        ('headers.HOST = "id"', ".headers.HOST: HOST belongs"),
        ('headers.x-eel-event = "id"', ".headers.x-eel-event: this header is already set"),
        ("headers.X-Eel-Timestamp = false", ".signature.signs: no header carries timestamp"),
        ('signature.header = "Content-Length"', ".signature.header: Content-Length belongs"),
        ('signature.header = "X-Eel-Event"', ".signature.header: this header is already set"),
        ('signature.signs = ["timestamp"]', '.signature.signs: must end with "body"'),
        ('signature.signs = ["type", "body"]', ".signature.signs: expected a constant"),
        ('signature.signs = [{ value = "é" }, "body"]', ".signature.signs: a constant must"),
        ('signature.prefix = "v1\\n"', ".signature.prefix: "),
        ('signature.key = "md5"', ".signature.key: "),
        ('signature = { prefix = "v1,", separator = "," }', ".signature.separator: must not"),
        ('signature.timestamp_prefix = "t="', ".signature.timestamp_prefix: needs a"),
        ('retry.waits = ["soon"]', ".retry.waits[0]: 'soon' is not a duration"),
        ('retry.waits = ["999d"]', ".retry.waits: 999d is longer"),
        ("retry.jitter = nan", ".retry.jitter: "),
        ('retry.never = ["499-400"]', ".retry.never: '499-400' is not a status"),
        ("disable.statuses = [200]", ".disable.statuses: 200 is not a status"),
        ("disable.after_failures = 0", ".disable.after_failures: "),
        ('disable.after_failing_for = "0s"', ".disable.after_failing_for: must be more"),
    ],
)
def test_a_mistake_is_named_where_it_was_made(line, error):
    with pytest.raises(ConfigError) as refusal:
        from_toml(f'profiles.heir.extends = "mine"\n[profiles.mine]\nextends = "eel"\n{line}')
    assert str(refusal.value).startswith(f"profiles.mine{error}")


@pytest.mark.parametrize(
    ("custom", "error"),
    [
        ({"a": {"extends": "nope"}}, "profiles.a.extends: 'nope' is not one of standard, "),
        ({"a": {"extends": ["eel"]}}, "profiles.a.extends: "),
        ({"a": {"extends": "b"}, "b": {"extends": "a"}}, "a -> b -> a is a circle"),
        ({"eel": {"extends": "standard"}}, "profiles.eel.extends: a built-in"),
        ({"a b": {}}, "a name is"),
        ({"a": {}}, "profiles.a: missing key"),
    ],
)
def test_bad_names_and_ancestry(custom, error):
    with pytest.raises(ConfigError, match=error):
        load_profiles(custom)


@pytest.mark.parametrize("name", ["eel", "planely", "ai-tasker", "github", "stripe", "slack"])
def test_each_example_uses_its_own_profile(name):
    config = example(name)
    assert load_profiles(config.profiles)[config.delivery.profile].name == name


def test_the_trackers_examples():
    eel, planely, tasker = map(example, ["eel", "planely", "ai-tasker"])
    assert eel.api.manager_roles == tasker.api.manager_roles == ("owner", "admin")
    assert planely.api.manager_roles == ("owner",)
    assert eel.state.retention == 14 * DAY
    assert "whole workspace" in eel.portal.notice
    assert (tasker.limits.endpoints_per_workspace, tasker.limits.deliveries_per_minute) == (3, 2)
    assert tasker.state.keep_last == 100
    assert [len(config.catalogue) for config in (eel, planely, tasker)] == [3, 8, 4]
