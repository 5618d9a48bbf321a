"""The errors that people are meant to read. Anything else is a bug and keeps its traceback."""


class DispatcherError(Exception):
    """A sentence that names the cause, a slug for programs, and the cure for the operator."""

    code = "error"

    def __init__(self, message: str, *, code: str | None = None, hint: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.code = code or self.code
        self.hint = hint


class ConfigError(DispatcherError):
    code = "bad_config"


class Invalid(DispatcherError):
    """A request that is wrong in itself. ``field`` is its name in the API."""

    code = "invalid_request"

    def __init__(
        self,
        message: str,
        *,
        field: str | None = None,
        code: str | None = None,
        hint: str | None = None,
    ) -> None:
        super().__init__(message, code=code, hint=hint)
        self.field = field


class UrlRefused(Invalid):
    """A URL that may not be called. Only the hint may name an address."""

    def __init__(self, message: str, *, code: str, hint: str | None = None) -> None:
        super().__init__(message, field="url", code=code, hint=hint)


class Unauthorized(DispatcherError):
    code = "unauthorized"


class Forbidden(DispatcherError):
    code = "forbidden"


class NotFound(DispatcherError):
    code = "not_found"


class Conflict(DispatcherError):
    code = "conflict"


class RateLimited(DispatcherError):
    code = "rate_limited"


class Unavailable(DispatcherError):
    """A fault on this machine, which no endpoint or caller is to blame for."""

    code = "unavailable"
