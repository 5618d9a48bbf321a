from hypothesis import given
from hypothesis import strategies as st

from dispatcher.engine.wheel import Wheel

keys = st.integers(0, 7)
spans = st.integers(0, 40) | st.integers(0, 10_000) | st.integers(0, 10**11)
steps = st.one_of(
    st.tuples(st.just("set"), keys, spans | st.integers(-100, 0)),
    st.tuples(st.just("cancel"), keys, st.just(0)),
    st.tuples(st.sampled_from(["pass", "sleep"]), keys, spans),
)


@given(st.sampled_from([(1, 1), (4, 3), (256, 16)]), st.lists(steps, min_size=20, max_size=80))
def test_it_agrees_with_a_sorted_list(shape, script):
    wheel, listed, now = Wheel(*shape), [], 1000
    for action, key, span in script:
        if action in ("set", "cancel"):
            listed = [entry for entry in listed if entry[1] != key]
        if action == "set":
            wheel.set(key, now + span)
            listed = sorted([*listed, (now + span, key)])
        elif action == "cancel":
            wheel.cancel(key)
        else:
            now = now + span if action == "pass" else max(now, wheel.next_wake() or 0)
            due = {key: at for at, key in listed if at <= now}
            listed = listed[len(due) :]
            expired = wheel.expire(now)
            assert sorted(expired) == sorted(due)
            assert [due[key] for key in expired] == list(due.values())
            assert not listed or wheel.next_wake() > now  # or its owner would spin
        assert len(wheel) == len(listed)
        assert all(wheel.deadline(key) == at for at, key in listed)
        assert wheel.next_wake() <= listed[0][0] if listed else wheel.next_wake() is None
