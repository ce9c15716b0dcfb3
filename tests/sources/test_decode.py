import json
import math
from unittest import mock

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from monitor.events.columns import as_arrow
from monitor.events.numbers import read_numbers
from monitor.sources.decode import MAX_MESSAGE_BYTES, Decoder

GOOD = b'{"user": "a", "ms": 1.5, "unread": [{"x": 1}]}'


@pytest.mark.parametrize(
    ("message", "fault"),
    [
        (b"", "empty"),
        (b" \r\n", "empty"),
        (b'{"user": "b"', "not_json"),
        (b'{"user": "b"},{"user": "c"}', "not_json"),
        (b"[1, 2]", "not_json"),
        (b"null", "not_json"),
        (b'{"user": "\xff"}', "not_json"),
        (b'{"unread": ' + b"[" * 100_000, "not_json"),
        (b'{"user": "' + b"x" * MAX_MESSAGE_BYTES + b'"}', "too_large"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_message_is_named_and_harms_no_other(message, fault):
    decoded = Decoder(["user", "ms"]).decode([GOOD, message, GOOD])
    assert decoded.faults == {1: fault}
    assert decoded.columns == {"user": ["a", None, "a"], "ms": [1.5, None, 1.5]}


def test_what_loggers_really_write_is_read():
    messages = [b'\xef\xbb\xbf{"user": 1}', b'{"user": 2, "ms": NaN}', b'{"user": {"id": 3}}']
    decoded = Decoder(["user", "ms"]).decode(messages)
    assert decoded.faults == {}
    assert decoded.columns["user"] == [1, 2, '{"id":3}']
    assert math.isnan(decoded.columns["ms"][1])


def test_a_dotted_name_is_a_key_or_a_path():
    events = [{"a.b.c": 1}, {"a": {"b.c": 2}}, {"a": {"b": {"c": 3}}}, {"a": 4}, {"a": None}, {}]
    decoded = Decoder(["a.b.c"]).decode([json.dumps(event).encode() for event in events])
    assert decoded.columns == {"a.b.c": [1, 2, 3, None, None, None]}


def test_keys_that_are_not_read_are_still_seen():
    assert Decoder(["usr"]).decode([GOOD]).keys == {"user", "ms", "unread"}


PROPERTY = settings(derandomize=True, deadline=None, suppress_health_check=[HealthCheck.too_slow])
_KEYS = st.sampled_from(["a", "b", "a.b", "b.a"])
_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(_KEYS, inner, max_size=3),
    max_leaves=6,
)


@PROPERTY
@given(
    st.lists(st.dictionaries(_KEYS, _VALUES), max_size=4),
    st.lists(_KEYS | st.just("a.b.a"), min_size=1),
)
def test_the_quick_path_and_the_lenient_one_agree(events, fields):
    messages = [json.dumps(event).encode() for event in events]
    lenient = Decoder([*fields, 'a "quoted" key']).decode(messages).columns
    assert Decoder(fields).decode(messages).columns == {name: lenient[name] for name in fields}


@PROPERTY
@given(st.lists(st.none() | _VALUES | st.floats(-9, 9) | st.just(...), max_size=7))
def test_pieces_of_different_types_give_the_column_of_the_whole(values):
    messages = [b"{" if value is ... else json.dumps({"a": value}).encode() for value in values]
    whole = Decoder(["a"]).decode(messages)
    with mock.patch("monitor.sources.decode._AT_ONCE", 2):
        pieced = Decoder(["a"]).tabulate(messages)
    assert pieced.faults == whole.faults
    assert pieced.columns["a"].to_pylist() == as_arrow(whole.columns["a"]).to_pylist()


def test_runs_that_share_a_table_see_their_own_fields_and_cannot_change_each_others():
    table = Decoder(["user", "ms"]).tabulate([GOOD]).table
    first, second = table.only(["ms"]), table.only(["user", "ms"])
    reader = mock.Mock(side_effect=read_numbers)
    first.read(first.get("ms"), reader)[:] = 0
    assert second.read(second.get("ms"), reader).tolist() == [1.5]
    assert (first.names, reader.call_count) == (["ms"], 1)
