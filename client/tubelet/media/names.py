"""Names for sources that are safe in logs, results and metric labels."""

import os
import re
import zlib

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
    # People leave "@", "/" and "?" in passwords unescaped. So the user's part runs to the last
    # "@" that is not in a parameter's value.
    if match := re.search(r"/[^/@]*\?[\w.-]+=[^/]*$", rest):
        rest = rest[: match.start()].rpartition("@")[2] + match[0]
    else:
        rest = rest.rpartition("@")[2]
    address, mark, query = rest.partition("?")
    parameters = "&".join(_masked(parameter) for parameter in query.split("&")) if mark else ""
    return scheme + separator + _SECRET_IN_PATH.sub(r"\1=***", address) + mark + parameters


def digest(url: str) -> str:
    """Tell apart URLs that differ only where they are masked. Passwords play no part in it."""
    address = _SECRET_IN_PATH.sub("", re.sub("//.*@", "//", url))
    return f"{zlib.crc32(os.fsencode(address)):08x}"


def _masked(parameter: str) -> str:
    key, equals, _ = parameter.partition("=")
    if key.lower() in _HARMLESS:
        return parameter
    return f"{key}=***" if equals else "***"
