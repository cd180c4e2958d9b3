"""Names for sources that are safe in logs, results and metric labels."""

import re

_URL = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*)://")
_NAMED = re.compile(r"([^=/\\:?*@]+?)\s*=\s*(.+)", re.DOTALL)
# Query parameters that tell one camera's streams apart. Any other may be a secret.
_HARMLESS = {"camera", "cam", "channel", "chn", "codec", "profile", "resolution", "subtype"}
_SECRET_IN_PATH = re.compile(r"(pass(?:word|wd)?|pwd|token|secret|key)=[^&/;]*", re.IGNORECASE)


def scheme_of(text: str) -> str | None:
    match = _URL.match(text)
    return match[1].lower() if match else None


def split_name(text: str) -> tuple[str | None, str]:
    """Split `NAME=LOCATION`.

    >>> split_name("door=rtsp://cam/live?channel=1")
    ('door', 'rtsp://cam/live?channel=1')
    """
    match = _NAMED.fullmatch(text)
    return (match[1], match[2]) if match else (None, text)


def without_secrets(url: str) -> str:
    """Drop the user and the password, and mask what else may be a credential.

    >>> without_secrets("rtsp://admin:p@ss@cam/live?channel=1&token=abc")
    'rtsp://cam/live?channel=1&token=***'
    """
    scheme, separator, rest = url.partition("://")
    if not separator:  # Perhaps a mistyped URL, on its way into an error message.
        scheme, rest = "", url
    address, mark, query = rest.partition("?")
    if "@" in query and "/" in address and not re.match(r"[^/]*:\d*[^\d/]", address.split("@")[-1]):
        rest = address.rpartition("@")[2] + mark + query  # That "@" belongs to a parameter.
    else:
        rest = rest.rpartition("@")[2]
    address, mark, query = rest.partition("?")
    parameters = "&".join(_masked(parameter) for parameter in query.split("&")) if mark else ""
    return scheme + separator + _SECRET_IN_PATH.sub(r"\1=***", address) + mark + parameters


def _masked(parameter: str) -> str:
    key, equals, _ = parameter.partition("=")
    if key.lower() in _HARMLESS:
        return parameter
    return f"{key}=***" if equals else "***"
