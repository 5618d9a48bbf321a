import re
import tomllib
from pathlib import Path

import msgspec
import pytest

from dispatcher.config import Config, find_config, load_config, setting_names
from dispatcher.daemon import configured_profiles
from dispatcher.errors import ConfigError
from tests.outbox.support import examples
from tests.support.tools import ROOT

LEAST = '[outbox]\ndatabase = "app.db"\n'
EXAMPLE = (ROOT / "config.example.toml").read_text("utf-8")
SETTINGS = {name for name in setting_names(Config) if "." in name} | {"catalogue", "profiles"}


@pytest.fixture
def load(tmp_path):
    def load(content):
        path = tmp_path / "dispatcher.toml"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return load_config(path)

    return load


def plain(config):
    return msgspec.to_builtins(config, enc_hook=lambda x: str(getattr(x, "network", x)))


def test_the_example_shows_the_defaults(load):
    assert plain(load(EXAMPLE)) == plain(load(LEAST))


def test_the_example_names_every_setting_and_loads_with_all_switched_on(load):
    text = re.sub(r"^# (?=\[|\S+ = )", "", EXAMPLE, flags=re.MULTILINE)
    tables = tomllib.loads(text)
    assert {*tables, *(f"{name}.{key}" for name in tables for key in tables[name])} >= SETTINGS
    assert "patient" in configured_profiles(load(text))


def test_the_docs_name_every_setting_with_its_default(load):
    page = (ROOT / "docs/configuration.md").read_text("utf-8")
    assert {name for name in SETTINGS if f"`{name}`" not in page} == set()
    defaults = re.findall(r"^\| `(\w+\.\w+)` \| `(.+?)` \|", page, re.MULTILINE)
    lines = [f"{name} = {value}" for name, value in [("outbox.database", '"app.db"'), *defaults]]
    assert plain(load("\n".join(lines))) == plain(load(LEAST))


def test_the_docs_examples_load_together(load):
    config = load("\n".join(examples("configuration", "toml")))
    assert config.network.allow_http and "patient" in configured_profiles(config)


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + EXAMPLE,
        EXAMPLE.replace("\n", "\r\n"),
        EXAMPLE.replace("\n", "\r"),
        "\n\n" + EXAMPLE.replace("\n", " \t\n\n\t"),
        EXAMPLE.rstrip(),
        re.sub(r"= (\d+|false)", r'= "\1"', EXAMPLE),
        EXAMPLE.replace("= 10 ", "= 10.0 ").replace('"14d"', '" 336 h"'),
        EXAMPLE.replace('"', "'"),
    ],
    ids=["bom", "crlf", "cr", "blanks", "no-newline", "quoted", "respelt", "single-quotes"],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(load, saved):
    assert plain(load(saved)) == plain(load(EXAMPLE))


def test_paths_start_at_the_files_folder(load, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", "/home/app")
    config = load('outbox.database = "données 1/é #?%.db"\nstate.directory = "~/state"')
    assert config.outbox.database == tmp_path / "données 1/é #?%.db"
    assert config.state.database == Path("/home/app/state/state.db")


async def test_a_daemon_runs_on_paths_with_accents_and_spaces(site, receiver):
    site.app.close()
    site.database = site.database.rename(site.folder / "ma base é #?%20.db")
    site.app, site.state = site.connect_app(), site.folder / "état 1"
    site.configure(outbox={"database": site.database.name}, state={"directory": "état 1"})
    await site.start()
    await site.add_endpoint(receiver)
    site.publish(data=1)
    assert (await receiver.wait_for(1))[0].json()["data"] == 1


def test_an_event_type_needs_no_quotes(load):
    config = load(LEAST + '[catalogue]\ntask.label.added = "A"\n"task.moved" = "B"')
    assert config.catalogue == {"task.label.added": "A", "task.moved": "B"}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "outbox: missing key `database`"),
        ('outbox.database = ""', "outbox.database"),
        ("outbox = 1", "outbox"),
        (LEAST.encode("utf-16"), "not UTF-8"),
        ('outbox.database = "é.db"'.encode("cp1252"), "not UTF-8"),
        ("[outbox]\ndatabase = “app.db”", "line 2"),
        (LEAST + "trim_after = 7", 'or "never"'),
        (LEAST + '[state]\nretention = "never"', "state.retention: 'never' is not a duration"),
        (LEAST + '[state]\nretention = "0s"', "retention must be a second or more"),
        (LEAST + "[delivery]\nconcurrency = 0", "delivery.concurrency"),
        (LEAST + "[delivery]\nconcurrency = true", "delivery.concurrency"),
        (LEAST + '[delivery]\nmax_in_flight = "1,000"', "delivery.max_in_flight"),
        (LEAST + '[network]\nallow = "10.0.0.0/8"', "network.allow"),
        (LEAST + '[network]\nallow = ["10.0.0.1/8"]', "network.allow[0]: 10.0.0.1/8 has host bits"),
        (LEAST + '[network]\nallow_http = "no"', "network.allow_http"),
        (LEAST + '[ops]\nlisten = "9470"', "ops.listen: '9470' is not an address"),
        (LEAST + '[api]\npublic_url = "app.example.com"', "api.public_url: expected an http or"),
        (LEAST + '[api]\nsession_lifetime = "0s"', "session_lifetime must be"),
        (LEAST + '[log]\nlevel = "loud"', "log.level"),
    ],
)
def test_a_bad_file_is_refused_with_its_name_and_the_cause(load, content, cause):
    with pytest.raises(ConfigError, match=rf"dispatcher\.toml.*{re.escape(cause)}"):
        load(content)


@pytest.mark.parametrize(
    ("lines", "hint"),
    [
        ("[delivery]\nconcurency = 1", "Did you mean delivery.concurrency?"),
        ('retention = "1d"', "Did you mean state.retention?"),
        ("[limit]", "Did you mean limits?"),
        ("colour = 1", None),
    ],
)
def test_an_unknown_key_is_refused_with_the_likely_one(load, lines, hint):
    with pytest.raises(ConfigError, match="unknown key") as refusal:
        load(LEAST + lines)
    assert refusal.value.hint == hint


def test_a_missing_file_or_a_folder_is_named(tmp_path):
    for path, cause in [(tmp_path / "none.toml", "No such file"), (tmp_path, "Is a directory")]:
        with pytest.raises(ConfigError, match=cause):
            load_config(path)


def test_the_option_wins_over_the_environment_and_that_over_the_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("dispatcher.toml").touch()
    monkeypatch.delenv("DISPATCHER_CONFIG", raising=False)
    assert find_config() == Path("dispatcher.toml")
    monkeypatch.setenv("DISPATCHER_CONFIG", "named.toml")
    assert (find_config(), find_config(Path("given"))) == (Path("named.toml"), Path("given"))
