"""The config file: its settings, their defaults, and where it is found."""

import difflib
import ipaddress
import os
import re
import tomllib
from collections.abc import Iterator
from ipaddress import IPv4Network, IPv6Network
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar, get_type_hints

import msgspec
from msgspec import Meta, field

from dispatcher.errors import ConfigError

LOCAL_CONFIG = Path("dispatcher.toml")
SERVICE_CONFIG = Path("/etc/dispatcher/dispatcher.toml")

_UNITS = {"d": 86_400_000, "h": 3_600_000, "m": 60_000, "s": 1000, "ms": 1}

T = TypeVar("T")
Positive = Annotated[int, Meta(ge=1, le=1_000_000_000)]
Count = Annotated[int, Meta(ge=0, le=1_000_000_000)]


class Duration(int):
    """Milliseconds, written like ``"500ms"``, ``"30s"``, ``"6h"`` or ``"14d"``."""

    @classmethod
    def parse(cls, text: str) -> Self:
        match = re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?(ms|s|m|h|d)", text.strip())
        if match is None:
            raise ValueError(f'{text!r} is not a duration such as "500ms", "30s", "6h" or "14d"')
        return cls(round(float(match[1]) * _UNITS[match[2]]))

    def __str__(self) -> str:
        unit = next(unit for unit, size in _UNITS.items() if self % size == 0)
        return f"{self // _UNITS[unit]}{unit}"


class DurationOrNever(Duration):
    """A duration, or ``"never"``, which is longer than any."""

    @classmethod
    def parse(cls, text: str) -> Self:
        try:
            return cls(NEVER) if text.strip() == "never" else super().parse(text)
        except ValueError as error:
            raise ValueError(f'{error}, or "never"') from None


NEVER = DurationOrNever(2**62)


class Cidr:
    def __init__(self, text: str) -> None:
        self.network: IPv4Network | IPv6Network = ipaddress.ip_network(text)


class Address:
    """``ip:port``, with an IPv6 address in brackets. Port 0 lets the system choose."""

    def __init__(self, text: str) -> None:
        match = re.fullmatch(r"(?:\[(.+)\]|([^:]+)):(\d{1,5})", text)
        if match is None or int(match[3]) > 65535:
            raise ValueError(f'{text!r} is not an address such as "127.0.0.1:9470"')
        host = match[1] or match[2]
        self.host = "127.0.0.1" if host == "localhost" else str(ipaddress.ip_address(host))
        self.port = int(match[3])

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class Nameserver(Address):
    def __init__(self, text: str) -> None:
        try:
            self.host, self.port = str(ipaddress.ip_address(text)), 53
        except ValueError:
            super().__init__(text)


class PublicUrl(str):
    def __init__(self, text: str) -> None:
        if not re.fullmatch(r"https?://[^\s/?#]+[^\s?#]*", text):
            raise ValueError(
                "expected an http or https URL with no space, query or fragment, "
                'such as "https://app.example.com/webhooks"'
            )


class Section(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pass


class OutboxConfig(Section, frozen=True):
    database: Path
    trim_after: DurationOrNever = NEVER


class StateConfig(Section, frozen=True):
    directory: Path
    retention: Duration = Duration.parse("14d")
    keep_last: Count = 0

    def __post_init__(self) -> None:
        if self.retention < 1000:
            raise ValueError("retention must be a second or more")

    @property
    def database(self) -> Path:
        return self.directory / "state.db"

    @property
    def control_socket(self) -> Path:
        return self.directory / "control.sock"


class DeliveryConfig(Section, frozen=True):
    profile: str = "standard"
    concurrency: Positive = 10
    max_in_flight: Positive = 1000
    stop_timeout: Duration = Duration.parse("20s")


class NetworkConfig(Section, frozen=True):
    allow: tuple[Cidr, ...] = ()
    allow_for: dict[str, tuple[Cidr, ...]] = {}
    deny: tuple[Cidr, ...] = ()
    allow_http: bool = False
    nameservers: tuple[Nameserver, ...] = ()
    ca_file: Path | None = None


class LimitsConfig(Section, frozen=True):
    event_bytes: Annotated[int, Meta(ge=1, le=64 << 20)] = 1 << 20
    endpoints_per_workspace: Count = 50
    deliveries_per_minute: Positive | None = None
    free_disk_bytes: Annotated[int, Meta(ge=0)] = 64 << 20


class OpsConfig(Section, frozen=True):
    listen: Address = Address("127.0.0.1:9470")


class ApiConfig(Section, frozen=True):
    listen: Address | None = None
    public_url: PublicUrl | None = None
    token_file: Path | None = None
    manager_roles: tuple[str, ...] = ("owner", "admin")
    session_lifetime: Duration = Duration.parse("1h")

    def __post_init__(self) -> None:
        if self.session_lifetime < 1000:
            raise ValueError("session_lifetime must be a second or more")


class PortalConfig(Section, frozen=True):
    title: str = "Webhooks"
    notice: str | None = None


class LogConfig(Section, frozen=True):
    level: Literal["debug", "info", "warning", "error"] = "info"
    format: Literal["auto", "json", "console"] = "auto"


class Config(Section, frozen=True):
    outbox: OutboxConfig
    state: StateConfig
    delivery: DeliveryConfig = field(default_factory=DeliveryConfig)
    network: NetworkConfig = field(default_factory=NetworkConfig)
    limits: LimitsConfig = field(default_factory=LimitsConfig)
    ops: OpsConfig = field(default_factory=OpsConfig)
    api: ApiConfig = field(default_factory=ApiConfig)
    portal: PortalConfig = field(default_factory=PortalConfig)
    log: LogConfig = field(default_factory=LogConfig)
    catalogue: dict[str, str] = {}  # event type -> description
    profiles: dict[str, dict[str, Any]] = {}  # checked by wire.load_profiles

    def for_development(self) -> "Config":
        """Also allow plain http and loopback receivers."""
        allow = (*self.network.allow, Cidr("127.0.0.0/8"), Cidr("::1/128"))
        network = msgspec.structs.replace(self.network, allow=allow, allow_http=True)
        return msgspec.structs.replace(self, network=network)


def find_config(given: Path | None = None) -> Path:
    """The option, else the environment, else this folder's file, else the service's."""
    if named := given or os.environ.get("DISPATCHER_CONFIG"):
        return Path(named)
    if not os.path.exists(LOCAL_CONFIG) and os.path.exists(SERVICE_CONFIG):
        return SERVICE_CONFIG
    return LOCAL_CONFIG


def load_config(path: Path) -> Config:
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise ConfigError(
            f"cannot read {path}: {error.strerror}",
            hint="Name a config with --config, or make one with `dispatcher init DATABASE`.",
        ) from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8 text", hint="Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise ConfigError(
            f"{path} is not valid TOML: {error}",
            hint='Text, paths and durations go in straight quotes, as in retention = "14d".',
        ) from None
    document.setdefault("outbox", {})
    if isinstance(state := document.setdefault("state", {}), dict):
        state.setdefault("directory", "dispatcher-state")
    if isinstance(catalogue := document.get("catalogue"), dict):
        document["catalogue"] = dict(_undotted(catalogue))
    try:
        return convert_settings(document, Config, folder=path.absolute().parent)
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}", hint=error.hint) from None


def _undotted(table: dict[str, object], prefix: str = "") -> Iterator[tuple[str, object]]:
    """TOML reads ``task.moved = "..."`` as a table ``task``, where an event type is meant."""
    for name, value in table.items():
        if isinstance(value, dict):
            yield from _undotted(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def convert_settings(document: object, kind: type[T], at: str = "", folder: Path = Path()) -> T:
    """Check a TOML table against a type. An error names the key, below the table ``at``."""

    def convert_text(kind: type[Any], value: object) -> object:
        if issubclass(kind, Duration):
            return kind.parse(str(value))
        if not isinstance(value, str) or not value or "\0" in value:
            raise ValueError("expected some text in quotes")
        return folder / os.path.expanduser(value) if kind is Path else kind(value)

    try:
        return msgspec.convert(document, kind, strict=False, dec_hook=convert_text)
    except msgspec.ValidationError as error:
        problem, _, path = str(error).partition(" - at `$")
        key = (at + path.rstrip("`")).lstrip(".")
        problem = problem.replace("Object contains unknown field", "unknown key")
        problem = problem.replace("Object missing required field", "missing key")
        unknown = re.fullmatch("unknown key `(.*)`", problem)
        hint = unknown and _suggest(kind, at, f"{key}.{unknown[1]}".lstrip("."))
        raise ConfigError(f"{key}: {problem}" if key else problem, hint=hint) from None


def _suggest(kind: type[Any], at: str, key: str) -> str | None:
    """The setting that a misspelt key, or one under the wrong heading, most likely means."""
    known = setting_names(kind, f"{at}." if at else "")
    misplaced = [name for name in known if name.rpartition(".")[2] == key.rpartition(".")[2]]
    close = difflib.get_close_matches(key, misplaced or known, 1, cutoff=0 if misplaced else 0.8)
    return f"Did you mean {close[0]}?" if close else None


def setting_names(kind: type[Any], prefix: str = "") -> list[str]:
    """Every table and key below a type, such as ``state`` and ``state.retention``."""
    if not (isinstance(kind, type) and issubclass(kind, Section)):
        return []
    names = []
    for name, inner in get_type_hints(kind).items():
        if name in kind.__struct_fields__:
            names += [prefix + name, *setting_names(inner, f"{prefix}{name}.")]
    return names
