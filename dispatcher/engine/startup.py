"""What comes before an engine can be opened. The doctor tries the same steps."""

import resource
from contextlib import suppress

from dispatcher.config import Config
from dispatcher.errors import ConfigError
from dispatcher.wire import Profile, load_profiles

_MOST_DESCRIPTORS = 65536


def configured_profiles(config: Config) -> dict[str, Profile]:
    profiles = load_profiles(config.profiles)
    if config.delivery.profile not in profiles:
        raise ConfigError(f"delivery.profile: it must be one of {', '.join(profiles)}")
    return profiles


def raise_file_limit() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _MOST_DESCRIPTORS)), hard))
