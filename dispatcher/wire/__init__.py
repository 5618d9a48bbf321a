"""What goes on the wire: profiles, bodies, headers and signatures. Nothing here does I/O."""

from dispatcher.wire.headers import check_header
from dispatcher.wire.loader import load_profiles
from dispatcher.wire.profile import Profile
from dispatcher.wire.sealer import Sealer

__all__ = ["Profile", "Sealer", "check_header", "load_profiles"]
