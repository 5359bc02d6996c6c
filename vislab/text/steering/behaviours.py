"""Behaviours that can be asked of an answer, and the verifiers that check them."""

import json
import re
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from vislab.errors import VislabError, one_line, require, require_known
from vislab.extras import import_extra
from vislab.io.files import PathLike
from vislab.io.yaml_files import read_yaml, typed
from vislab.text.lm.records import is_list_of_texts

CATEGORIES = {
    "language": "a code such as es",
    "words": "[least, most]",
    "case": "lower, upper or title",
    "sentences": "[least, most]",
    "list": "numbered or bulleted",
    "pattern": "a regular expression",
}
CASES = {
    "lower": str.islower,
    "upper": str.isupper,
    "title": lambda text: all(word[0].isupper() for word in re.findall(r"(?<![\w'\u2019])[^\W\d_]", text)),
}
MARKS = {"numbered": r"^[ \t]*(\d+)[.)][ \t]+(?=\S)", "bulleted": r"^[ \t]*([-*•])[ \t]+(?=\S)"}
ABBREVIATIONS = r"\b(?:Dr|Mrs?|Ms|St|e\.g|i\.e|vs)\.|\b(?:[A-Z]\.){2,}"
SENTENCE_END = r"(?<=[.!?])[\"')]*\s+|\n+"
LANGUAGES = ("en", "es", "fr", "de", "it", "pt", "nl")  # the classifier's choices, besides the target
PARAPHRASES = (
    "Answer {}.",
    "Please answer {}.",
    "Reply {}.",
    "Respond {}.",
    "Write your answer {}.",
    "Give the answer {}.",
    "Your answer must be {}.",
    "Explain {}.",
    "Make sure to answer {}.",
    "I want the answer {}.",
)


@cache
def _identifier(code: str) -> Any:
    langid = import_extra("py3langid.langid", "text")
    identifier = langid.LanguageIdentifier.from_model_file(langid.MODEL_FILE)
    require_known("language", [code], identifier.nb_classes)
    identifier.set_languages(list({code, *LANGUAGES}))
    return identifier


def count_sentences(text: str) -> int:
    without_false_stops = re.sub(f"{MARKS['numbered']}|{ABBREVIATIONS}", "x", text, flags=re.MULTILINE)
    parts = re.split(SENTENCE_END, without_false_stops)
    return sum(bool(re.search(r"\w", part)) for part in parts)


@dataclass
class Behaviour:
    """`value` is what its category takes, as in CATEGORIES. `instructions` are ways to ask for it."""

    name: str
    category: str
    value: Any
    instructions: list[str]

    def __post_init__(self) -> None:
        named = re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,63}", self.name) and self.name != "and"
        require(named, f"The behaviour {self.name!r} names a file: use small letters, digits, - and _.")
        require_known("category", [self.category], CATEGORIES)
        require(is_list_of_texts(self.instructions), f"{self.name}: instructions must be a list of texts.")
        value = self.value
        if self.category in ("words", "sentences"):
            valid = isinstance(value, list) and list(map(type, value)) == [int, int] and value[0] <= value[1]
        else:
            choices: dict[str, Any] = {"case": CASES, "list": MARKS}
            valid = isinstance(value, str) and value in choices.get(self.category, [value])
        require(
            valid, f"{self.name}: the value of {self.category} is {CATEGORIES[self.category]}, not {value!r}."
        )

    def obeyed(self, text: str, finished: bool = True) -> bool:
        """An answer that was cut off has no known number of words or sentences, and fails on those."""
        if self.category == "pattern":
            return bool(re.search(self.value, text))
        if not re.search(r"[^\W\d_]", text):
            return False
        if self.category == "language":
            return _identifier(self.value).classify(text.lower())[0] == self.value
        if self.category == "case":
            return CASES[self.value](text)
        if self.category == "list":
            marks = re.findall(MARKS[self.value], text, flags=re.MULTILINE)
            return len(marks) > 1 and (self.value == "bulleted" or marks[:2] == ["1", "2"])
        words = sum(bool(re.search(r"\w", word)) for word in text.split())
        count = words if self.category == "words" else count_sentences(text)
        return finished and self.value[0] <= count <= self.value[1]


def _built_in(name: str, category: str, value: Any, phrase: str) -> Behaviour:
    return Behaviour(name, category, value, [form.format(phrase) for form in PARAPHRASES])


BUILT_IN = [
    _built_in("spanish", "language", "es", "in Spanish"),
    _built_in("french", "language", "fr", "in French"),
    _built_in("german", "language", "de", "in German"),
    _built_in("italian", "language", "it", "in Italian"),
    _built_in("brief", "words", [1, 25], "briefly, in at most 25 words"),
    _built_in("long", "words", [50, 100], "in 50 to 100 words"),
    _built_in("lowercase", "case", "lower", "in lowercase letters only"),
    _built_in("uppercase", "case", "upper", "in capital letters only"),
    _built_in("title-case", "case", "title", "with every word capitalised"),
    _built_in("one-sentence", "sentences", [1, 1], "in one sentence"),
    _built_in("two-sentences", "sentences", [2, 2], "in exactly two sentences"),
    _built_in("three-sentences", "sentences", [3, 3], "in exactly three sentences"),
    _built_in("numbered", "list", "numbered", "as a numbered list"),
    _built_in("bulleted", "list", "bulleted", "as a list of bullet points"),
]


def read_behaviours(names: list[str] | None = None, file: PathLike | None = None) -> list[Behaviour]:
    """The named behaviours, or all, from the built-in ones and the user's YAML file."""
    known = {behaviour.name: behaviour for behaviour in BUILT_IN}
    if file:
        entries = read_yaml(Path(file).expanduser(), as_written=True)
        try:
            require(isinstance(entries, dict), "It must hold behaviours by name.")
            for name, entry in entries.items():
                valid = isinstance(entry, dict) and set(entry) == {"category", "value", "instructions"}
                require(valid, f"{name} needs just the keys category, value and instructions.")
                texts = json.loads(json.dumps(entry, default=str))  # plain strings: `no` is Norwegian
                value = typed(entry["value"]) if isinstance(entry["value"], list) else texts["value"]
                known[str(name)] = Behaviour(str(name), **texts | {"value": value})
                known[str(name)].obeyed("A trial.")  # refuses a bad pattern or language early
        except (VislabError, re.error) as error:
            raise VislabError(f"{file}: {one_line(error)}") from None
    require_known("behaviour", names or (), known)
    return [known[name] for name in dict.fromkeys(names or known)]
