import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from vislab.errors import VislabError
from vislab.splits import FactorSpace
from vislab.splits.templates import Templates

SPACE = FactorSpace({"color": ["red", "orange"], "smiling": ["yes", "no"]})


@pytest.mark.parametrize(
    ("template", "filled"),
    [
        ("a {color} face, {smiling}", "a orange face, no"),
        ("A/an {color} face, a/an {smiling:yes=happy,no=serious} one", "An orange face, a serious one"),
        ("a/an {smiling:yes=smiling, no=} {color} face", "an orange face"),
        (r"{color:orange=warm\, bright} {smiling} {color}", "warm, bright no orange"),
        ("{{{color}}} {{smiling}} {smiling}", "{orange} {smiling} no"),
    ],
)
def test_a_cell_is_put_into_words(template, filled):
    assert Templates(template, SPACE).fill("color=orange,smiling=no") == filled


def test_several_templates_take_turns():
    templates = Templates(["{color} {smiling}", "{smiling} {color}"], SPACE)
    assert [templates.fill(SPACE.cells()[0], index) for index in range(3)] == [
        "red yes",
        "yes red",
        "red yes",
    ]


@pytest.mark.parametrize(
    ("templates", "message"),
    [
        ("{colour} {smiling}", "Unknown factor 'colour'. Did you mean 'color'"),
        ("{color.__class__} {smiling}", "Unknown factor"),
        ("{} {color} {smiling}", "Unknown factor ''"),
        (["{color} {smiling}", "a {color} face"], "'a {color} face': It lacks {smiling}"),
        ("{color} {smiling", "has no partner"),
        ("{color} {smiling:maybe=shy}", "Unknown smiling 'maybe'"),
        ("{color} {smiling:happy}", "Write {smiling:value=words"),
        ("{color} {smiling:no=a,no=b}", "a value twice"),
        ("{color} {smiling:no=yes}", "two values of smiling the same words"),
        (["{color} {smiling}"] * 2, "listed twice"),
        *((nothing, "A template is text") for nothing in ("", [], None, [3])),
    ],
)
def test_a_template_that_does_not_fit_is_refused(templates, message):
    with pytest.raises(VislabError, match=message):
        Templates(templates, SPACE)


@settings(max_examples=30, derandomize=True)
@given(st.lists(st.text("ab{}:=,\\!.", min_size=1), min_size=1, unique=True))
def test_values_stay_text(values):
    space = FactorSpace({"a": ["x"], "a:b.c": values})
    templates = Templates("{a} <{a:b.c}>", space)
    assert [templates.fill(cell) for cell in space.cells()] == [f"x <{value}>" for value in values]


def test_an_article_before_nothing_is_plain():
    templates = Templates("a photo of a/an {object}", FactorSpace({"object": ["ant", "bee"]}))
    assert templates.fill_partly({}) == "a photo of a"
