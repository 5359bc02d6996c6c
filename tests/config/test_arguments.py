import pytest

from vislab.cli import main
from vislab.cli.text import EXPERT
from vislab.compose.terms import read_term


@pytest.mark.parametrize(("written", "weight"), [("-1", -1), ("-0.5", -0.5), ("-.5", -0.5), ("-1e-1", -0.1)])
def test_a_negative_weight_is_no_flag(monkeypatch, written, weight):
    parsed = []

    def compose(args):  # the command takes its name from the function
        parsed.append(args)

    monkeypatch.setattr("vislab.cli.compose.compose", compose)
    main(["compose", "run", "a=1", f"{written}*a=2", "--seed", "-3"])
    assert (parsed[0].terms, parsed[0].seed) == (["a=1", f"{written}*a=2"], -3)
    assert read_term(parsed[0].terms[1], None, str).weight == weight

    monkeypatch.setattr("vislab.cli.text.compose", compose)
    main(["text", "compose", "base", f"{written}*owner/model", "--prompts", "file"])
    assert EXPERT.findall(parsed[1].experts[0]) == [(written, "owner/model")]
