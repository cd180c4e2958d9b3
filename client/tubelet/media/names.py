"""Names for sources that are safe in logs, results and metric labels."""

import os
import re
import zlib

_URL = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*)://")
_NAMED = re.compile(r"([^=/\\:?*@]+?)\s*=\s*(.+)", re.DOTALL)
# Query parameters that tell one camera's streams apart. Any other may be a secret.
_HARMLESS = {"camera", "cam", "channel", "chn", "codec", "profile", "resolution", "subtype"}
_SECRET_IN_PATH = re.compile(r"(pass(?:word|wd)?|pwd|token|secret|key)=[^&/;]*", re.IGNORECASE)
_HOST_AND_PATH = re.compile(r"([^/?#@]*@)?([\w.-]+|\[[0-9A-Fa-f:.]+\])(:\d+)?/")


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
    address, mark, query = _split_login(rest)[1].partition("?")
    parameters = "&".join(_masked(parameter) for parameter in query.split("&")) if mark else ""
    return scheme + separator + _SECRET_IN_PATH.sub(r"\1=***", address) + mark + parameters


def with_escaped_login(url: str) -> str:
    """Escape a password that was typed as it is, of which FFmpeg would take a part for the host.

    >>> with_escaped_login("rtsp://admin:p#s/s%40@cam/live")
    'rtsp://admin:p%23s%2Fs%40@cam/live'
    """
    scheme, separator, rest = url.partition("://")
    login, address = _split_login(rest)
    if not login or _HOST_AND_PATH.match(login):  # Perhaps no login, but a path with an "@".
        return url
    escaped = re.sub(r"[/?#@ ]|%(?![0-9A-Fa-f]{2})", lambda found: f"%{ord(found[0]):02X}", login)
    return f"{scheme}{separator}{escaped}@{address}"


def _split_login(rest: str) -> tuple[str, str]:
    """Split what follows "://" into USER:PASSWORD and the address.

    People leave "@", "/" and "?" in passwords unescaped. So the login runs to the last "@" that
    is not in a parameter's value.
    """
    query = re.search(r"/[^/@]*\?[\w.-]+=[^/]*$", rest)
    login = rest[: query.start() if query else None].rpartition("@")[0]
    if re.fullmatch(r"[\w-]+\.[\w.-]+/[^:@]*", login):  # as in example.com/clip@2x.mp4
        return "", rest
    return login, rest[len(login) :].removeprefix("@")


def digest(url: str) -> str:
    """Tell apart URLs that differ only where they are masked. Passwords play no part in it."""
    address = _SECRET_IN_PATH.sub("", re.sub("//[^/]*@", "//", with_escaped_login(url), count=1))
    return f"{zlib.crc32(os.fsencode(address)):08x}"


def _masked(parameter: str) -> str:
    key, equals, _ = parameter.partition("=")
    if key.lower() in _HARMLESS:
        return parameter
    return f"{key}=***" if equals else "***"
