"""Gathers the built-in profiles and the operator's, and applies ``extends``."""

import re
import tomllib
from importlib.resources import files
from typing import Any

from dispatcher.errors import ConfigError
from dispatcher.wire.checks import build_profile
from dispatcher.wire.profile import Profile

BUILT_IN = ("standard", "standard-ed25519", "eel", "planely", "ai-tasker")

Table = dict[str, Any]


def load_profiles(custom: dict[str, Table]) -> dict[str, Profile]:
    """Every profile by name. A custom one with a built-in's name changes that built-in."""
    layers = {name: [_read_built_in(name)] for name in BUILT_IN}
    for name, table in custom.items():
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}", name):
            raise ConfigError(f"profiles.{name!r}: a name is 1 to 64 letters, digits and hyphens")
        if name in BUILT_IN and table.get("extends", name) != name:
            raise ConfigError(
                f"profiles.{name}.extends: a built-in profile cannot extend another; "
                "give yours a new name"
            )
        if name in BUILT_IN:
            table = {key: value for key, value in table.items() if key != "extends"}
        layers.setdefault(name, []).append(table)

    tables: dict[str, Table] = {}
    profiles: dict[str, Profile] = {}

    def resolve(name: str, heirs: tuple[str, ...]) -> Table:
        if name in tables:
            return tables[name]
        at = f"profiles.{name}"
        table: Table = {}
        if (parent := layers[name][0].get("extends")) is not None:
            if not isinstance(parent, str) or parent not in layers:
                raise ConfigError(f"{at}.extends: {parent!r} is not one of {', '.join(layers)}")
            if parent in heirs:
                raise ConfigError(f"{at}.extends: {' -> '.join((*heirs, parent))} is a circle")
            table = resolve(parent, (*heirs, parent))
        for layer in layers[name]:
            table = _merge(table, layer, at)
        table.pop("extends", None)
        # Built before its heirs, so that a mistake is reported where it was made.
        profiles[name] = build_profile(name, table)
        tables[name] = table
        return table

    for name in layers:
        resolve(name, (name,))
    return profiles


def _read_built_in(name: str) -> Table:
    return tomllib.loads((files("dispatcher.wire") / f"{name}.toml").read_text(encoding="utf-8"))


def _merge(base: Table, changes: Table, at: str, *, sections: bool = True) -> Table:
    """Sections merge key by key, anything in them is replaced whole, and ``false`` removes."""
    merged = dict(base)
    for key, value in changes.items():
        inherited = base.get(key)
        if value is False:
            if inherited is None:
                raise ConfigError(f"{at}.{key}: false removes an inherited key, and there is none")
            del merged[key]
        elif sections and isinstance(value, dict):
            section = inherited if isinstance(inherited, dict) else {}
            merged[key] = _merge(section, value, f"{at}.{key}", sections=False)
        else:
            merged[key] = value
    return merged
