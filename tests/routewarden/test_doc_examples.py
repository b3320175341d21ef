"""The commands and settings in the docs are accepted, also those that a release documented. Nothing is run.

tests/check_doc_examples.py checks the Python examples.
"""

import json
import re
import shlex

import pytest
import tomli
from support.docs import RELEASES, ROOT, pages

from curation.settings import CurationSettings
from routewarden import cli, config, settings_text
from routewarden.commands.request import request_of

BLOCK = re.compile(r"^```.*?^```|^    [^\n]*", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"^ *(?:\$ )?routewarden (?!sim )(.*)", re.MULTILINE)  # the stand-in has a parser of its own
TOML = re.compile(r"^```toml\n(.*?)^```", re.MULTILINE | re.DOTALL)
SETTING = re.compile(r"^\| `([\w.]+)` \| `(.*?)` \|", re.MULTILINE)
LINK = re.compile(r"\]\((?!https?:)([^)#]*)(?:#([^)]*))?\)")
TABLES = {*config.Config.__struct_fields__, *CurationSettings.__struct_fields__}


def found(pattern, release):
    """Each match with its page. There must be some, or the pattern no longer fits the docs."""
    texts = {page: text.replace("\\\n", " ") for page, text in pages(release).items()}
    matches = [(page, match) for page, text in texts.items() for match in pattern.findall(text)]
    assert len(matches) > 5
    return matches


@pytest.mark.parametrize("release", RELEASES)
def test_every_command_parses_with_its_settings(release):
    lines = [(page, line) for page, block in found(BLOCK, release) for line in COMMAND.findall(block)]
    assert len(lines) > 40
    for page, line in lines:
        words = shlex.split(re.sub(r" \[(--\w+)\]", r" \1", line), comments=True)
        print(page, line)
        args = cli.parse(words)
        args.config = None
        if "routes" in args and "set" in args:
            config.load(None, request_of(args, evaluating=words[0] == "eval"))
        elif "set" in args:
            config.load_curation(None, args.set)


@pytest.mark.parametrize("release", RELEASES)
def test_every_settings_file_loads(release, tmp_path):
    for page, text in (*found(TOML, release), ("example.toml", pages(release)["docs/example.toml"])):
        if tomli.loads(text).keys() & TABLES and "version = " not in text:  # not a rig file or a hazard catalogue
            print(page, text)
            (file := tmp_path / "settings.toml").write_text(text)
            config.load(None, config.Request(file))
            config.load_curation(file)


def test_every_setting_of_0_2_0_still_takes_its_default():
    defaults = dict(SETTING.findall(pages("0.2.0")["docs/settings.md"]))
    assert len(defaults) > 150
    for key, default in defaults.items():
        kind = CurationSettings if key.partition(".")[0] in config.CURATION_TABLES else config.Config
        settings_text.from_python(kind, {key: json.loads(default)})


def test_every_link_leads_to_a_file_and_a_heading():
    for page, (target, anchor) in found(LINK, "today"):
        path = (ROOT / page).parent / target if target else ROOT / page
        assert path.exists(), (page, target)
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}, page
