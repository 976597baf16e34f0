"""The exceptions that users are meant to see."""


class LynxError(Exception):
    """A problem that the user can fix. The message names the cause and is shown without a traceback."""


class Cancelled(LynxError):
    """The caller stopped the work, and nothing was changed."""
