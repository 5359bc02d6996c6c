"""Configs, studies and flags mean what was typed, or are refused with the cause."""

import sys
from types import SimpleNamespace

import pytest
from conftest import ROOT, TINY_FLAGS, call

from vislab.config.presets import find_config
from vislab.errors import VislabError
from vislab.io.yaml_files import dump_yaml, read_yaml
from vislab.studies.spec import read_study
from vislab.text import read_behaviours
from vislab.training.command import run_command
from vislab.training.jobs import config_flag, make_job, resolve

DIT = config_flag(find_config("dit"))


@pytest.fixture
def written(tmp_path):
    def write(text, name="mine.yaml"):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return tmp_path / name

    return write


def arm_configs(path):
    return {arm: resolve(arguments) for arm, arguments in read_study(str(path)).arms.items()}


def test_scalars_are_read_as_a_person_reads_them(written):
    text = "[010, 09, -010, 1_000, 0x10, 1e-3, .5, 1:30, 2024-01-02, "
    text += "yes, Off, '010', 'yes', ~, {1.10: a, on: b}]"
    expected = [10, 9, -10, 1000, 16, 0.001, 0.5, "1:30", "2024-01-02", True, False, "010", "yes", None]
    assert repr(read_yaml(written(text))) == repr([*expected, {"1.10": "a", "on": "b"}])


def test_what_vislab_writes_is_read_back(written):
    content = {"texts": ["09", "1e3", "no", "null", "1.10", "é"], "numbers": [9, 1e-7, 1.0, True, None]}
    assert repr(read_yaml(written(dump_yaml(content)))) == repr(content)


def test_a_config_keeps_its_numbers_names_and_booleans(written):
    file = written(
        "trainer: {max_steps: 0100}\n"
        "data: {dataset: folder, split: 1.10, options: {photographs: yes, factors: [on, 010]}}\n"
        "model: {conditioning: {quantised: yes, hidden: [no, 1.10]}, objective: {jepa: {layers: [010]}}}\n"
    )
    config = resolve([config_flag(find_config("maskgit-jepa")), config_flag(file)])
    model = config["model"]["init_args"]
    assert (config["trainer"]["max_steps"], config["data"]["split"]) == (100, "1.10")
    assert config["data"]["options"] == {"photographs": True, "factors": ["on", "010"]}
    assert (model["conditioning"]["quantised"], model["conditioning"]["hidden"]) == (True, ["no", "1.10"])
    assert model["objective"]["init_args"]["jepa"]["init_args"]["layers"] == [10]


def test_so_do_flags():
    config = resolve([DIT, "--trainer={max_steps: 0100}", "--model.conditioning.hidden=[on, 010]"])
    assert config["trainer"]["max_steps"] == 100
    assert config["model"]["init_args"]["conditioning"]["hidden"] == ["on", "010"]


def test_an_option_is_text_if_its_dataset_says_so(written, tmp_path, monkeypatch):
    written(
        "from vislab.datasets.builtin.shapes2d import Shapes2D\n"
        "class Versioned(Shapes2D):\n"
        "    def __init__(self, version: str = '', scale: float = 1, flip=False): ...\n",
        "versioned.py",
    )
    monkeypatch.syspath_prepend(tmp_path)
    base = "{data.dataset: versioned.Versioned, data.options: {version: 1.10, scale: 1.10, flip: no}}"
    options = arm_configs(written(f"base: {base}\narms: [dit]"))["dit"]["data"]["options"]
    del sys.modules["versioned"]
    assert options == {"version": "1.10", "scale": 1.1, "flip": False}


def test_a_study_keeps_its_numbers_and_names(written):
    file = written(
        "base: {config: dit, trainer.max_steps: 0100, model.conditioning: {quantised: on}}\n"
        "arms: {1.1: {}, 1.10: {}, on: {}, off: {}}\n"
        "seeds: [010, 011, 20-22]\ncompare: [1.10 > 1.1, on = off]"
    )
    study = read_study(str(file))
    assert (list(study.arms), study.seeds) == (["1.1", "1.10", "on", "off"], [10, 11, 20, 21, 22])
    config = resolve(study.arms["1.10"])
    assert config["trainer"]["max_steps"] == 100
    assert config["model"]["init_args"]["conditioning"]["quantised"] is True
    assert read_study(str(written("arms: [dit]\nseeds: 10-14"))).seeds == [10, 11, 12, 13, 14]


def test_a_grid_names_its_arms_as_the_release_did(written):
    grid = (
        "{model.optimizer.lr: [1e-3, 0.010, 1.0e-4], model.conditioning.quantised: [yes], a.b: [[1, 2], ~]}"
    )
    names = list(read_study(str(written(f"base: {{config: dit}}\ngrid: {grid}"))).arms)
    assert names[0] == "lr-1e-3+quantised-True+b-_1_2"
    assert names[3::2] == ["lr-0.01+quantised-True+b-None", "lr-0.0001+quantised-True+b-None"]


def test_a_behaviour_may_be_named_by_a_word_that_yaml_takes_for_a_boolean(written):
    file = written(
        "off: {category: pattern, value: 010, instructions: [no]}\n"
        "few: {category: words, value: [1, 010], instructions: [Be brief.]}"
    )
    off, few = read_behaviours(["off", "few"], file)
    assert (off.value, off.instructions, few.value) == ("010", ["no"], [1, 10])


@pytest.mark.parametrize(
    ("text", "key"),
    [
        ("data: {batch_size: 8}\ndata: {split: shapes2d-dev}", "data"),
        ("data: {options: {per_cell: 8, per_cell: 9}}", "per_cell"),
        ("trainer: {max_steps: 8}\ntrainer.max_steps: 9", "trainer.max_steps"),
    ],
)
def test_a_duplicate_key_is_refused(text, key, written, refused):
    assert f"mine.yaml, line 1: duplicate key '{key}'" in refused("fit", DIT, "--config", written(text))


def test_also_in_a_flag_and_in_a_file_that_a_flag_names(written, refused):
    assert "duplicate key 'depth'" in refused("fit", DIT, "--model.backbone={depth: 1, depth: 2}")
    assert "duplicate key 'max_steps'" in refused(
        "fit", DIT, "--trainer", written("max_steps: 1\nmax_steps: 2")
    )


@pytest.mark.parametrize(
    ("text", "flags"),
    [
        ("arms: [dit]\ngrid: {seed_everything: [1, 2]}", []),
        ("arms: [dit]\nbase: {seed_everything: 1}", []),
        ("arms: [dit]", ["--set", "seed_everything=1"]),
        ("arms: [dit]\nbase: {trainer: {default_root_dir: x}}", []),
    ],
)
def test_a_study_refuses_the_keys_that_it_sets_itself(text, flags, written, refused, tmp_path):
    assert "A study sets the" in refused(
        "study", written(text), "--dry-run", "--out", tmp_path / "out", *flags
    )


@pytest.mark.parametrize(
    "change",
    [
        "{tokenizer.model: {tokenizer: {width: 32}}, data.options: {image_size: 16}}",
        "{tokenizer: {model: {tokenizer: {width: 32}}}, data: {options: {image_size: 16}}}",
        "{tokenizer.model.tokenizer.width: 32, data.options.image_size: 16}",
        "{tokenizer.model.init_args.tokenizer.init_args: {width: 32}, data: {options.image_size: 16}}",
    ],
)
def test_nested_and_dotted_keys_merge_alike(change, written):
    base = "{tokenizer.model.cells: seen, tokenizer.model.tokenizer.patch: 4, data.options.per_cell: 20}"
    files = [config_flag(written(base, "base.yaml")), config_flag(written(change, "change.yaml"))]
    study = written(f"base: {base[:-1]}, config: dit}}\narms: {{arm: {change}}}")
    for config in (arm_configs(study)["arm"], resolve([DIT, *files])):
        model = make_job(config).tokenizer.model
        arguments = model["tokenizer"]["init_args"]
        assert (model["cells"], arguments["patch"], arguments["width"]) == ("seen", 4, 32)
        assert config["data"]["options"] == {"per_cell": 20, "image_size": 16}


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_tokenizers_class_and_its_arguments_merge_in_their_order(written):
    flags = ["levels=[3, 3]", "width=32", "class_path=vislab.tokenizers.VQ", "codes=16"]
    config = resolve(
        [DIT, "--data.options.per_cell=20", "--tokenizer.config=fsq"]
        + [f"--tokenizer.model.tokenizer.{flag}" for flag in flags]
    )
    assert resolve([config_flag(written(dump_yaml(config)))]) == config
    spec = make_job(config).tokenizer.model["tokenizer"]
    assert (spec["class_path"], spec["init_args"]["codes"]) == ("vislab.tokenizers.VQ", 16)
    assert resolve([DIT, "--data.options.per_cell=20", "--data.options=null"])["data"]["options"] is None


def test_one_file_may_mix_both_spellings_and_name_a_neighbour(written):
    written("options: {per_cell: 20}", "data.yaml")
    model = (ROOT / "configs" / "model" / "givt.yaml").read_text()
    file = written(
        f"trainer.max_steps: 7\n{model}model.objective.head.components: 2\n"
        "trainer: {devices: 2}\ndata: data.yaml"
    )
    config = resolve([config_flag(file), "--data.options={image_size: 16}"])
    assert config["model"]["init_args"]["objective"]["init_args"]["head"]["init_args"]["components"] == 2
    assert (config["trainer"]["max_steps"], config["trainer"]["devices"]) == (7, 2)
    assert config["data"]["options"] == {"per_cell": 20, "image_size": 16}


def test_text_that_looks_like_a_number_stays_text_or_is_refused_with_the_mend(written):
    file = written("model: {tokenizer: {revision: 1.10}}")
    config = resolve([config_flag(find_config("pretrained")), config_flag(file)])
    assert config["model"]["init_args"]["tokenizer"]["init_args"]["revision"] == "1.10"
    with pytest.raises(VislabError, match="in quotes"):
        resolve([DIT, "--trainer.callbacks=[{class_path: EarlyStopping, init_args: {monitor: 1.10}}]"])


@pytest.mark.parametrize("name", ["null", "010", "no", "#1"])
def test_a_run_goes_to_the_folder_that_was_typed(name, monkeypatch):
    folders = []
    monkeypatch.setattr("vislab.training.command.execute", lambda _, job, __: folders.append(job.folder.path))
    run_command(["fit", DIT, TINY_FLAGS[0], "--out", name])
    assert list(map(str, folders)) == [name]


def test_an_option_that_is_false_reaches_the_study(monkeypatch, capsys):
    changes = []
    plan = SimpleNamespace(overview=str)
    monkeypatch.setattr("vislab.studies.run.plan_study", lambda _, __, given: changes.extend(given) or plan)
    call(
        "study",
        "smoke",
        "--dry-run",
        "--option",
        "flip=false",
        "--option",
        "version=1.10",
        "--columns",
        "1,2",
    )
    assert set(changes) == {
        "--data.options.flip=false",
        "--data.options.version=1.10",
        '--data.options.factors=["1", "2"]',
    }
