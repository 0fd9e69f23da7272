import json

from hypothesis import given
from hypothesis import strategies as st

from retape.jsontext.editor import edit_json, leaves

VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(':,"\\ é\n]}a', max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(':,"a{', max_size=3), inner, max_size=3),
)


def setting(path, text):
    return lambda steps, _: text if steps == path else None


@given(st.lists(VALUES, min_size=1, max_size=3), st.sampled_from([None, 0, 2]), st.data())
def test_an_edit_changes_one_value_and_nothing_else(document, indent, data):
    text = json.dumps(document, indent=indent, ensure_ascii=False)
    if found := leaves(text):
        path, _ = data.draw(st.sampled_from(found))
        place = document
        for step in path[:-1]:
            place = place[step]
        place[path[-1]] = "new"
        assert edit_json(text, setting(path, '"new"')) == json.dumps(document, indent=indent, ensure_ascii=False)


def test_the_spelling_of_other_values_stays():
    text = '\ufeff { "b":1.10 ,\n"a" : 12345678901234567890123, "c":"\\u00e9"}\n'
    assert edit_json(text, setting(("a",), "0")) == text.replace("12345678901234567890123", "0")


def test_json_in_a_string_is_edited():
    text = json.dumps({"arguments": '{"amount": 40}'})
    assert json.loads(edit_json(text, setting(("arguments", "amount"), "4"))) == {"arguments": '{"amount": 4}'}


def test_each_event_of_a_stream_is_edited():
    text = 'event: a\r\ndata: {"n": 1}\r\n\r\ndata: {"n": 2}\n\ndata: {"n\n\ndata: [DONE]\n\n'
    assert edit_json(text, setting(("n",), "0")) == text.replace("1", "0").replace("2", "0")
