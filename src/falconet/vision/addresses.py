"""Stream addresses, and how to name them without their passwords and tokens."""

import os
import re
from urllib.parse import quote

from falconet.errors import InputError

# One slash is enough, since pathlib folds two into one.
_SCHEME = r"(?:[a-z][a-z0-9+.-]*://|(?:rtsp|rtmp|http)s?:/)"
_ADDRESS = re.compile(rf"({_SCHEME})(.*)", re.IGNORECASE | re.DOTALL)
_IN_TEXT = re.compile(rf"{_SCHEME}(?:.*@)?\S*", re.IGNORECASE | re.DOTALL)
_LOGIN = re.compile(r"[^/@:]*:.*@", re.DOTALL)
# A login whose password holds / ? or #, which cannot be taken for a host and its port.
_RAW_LOGIN = re.compile(r"([^:/?#@\[]+):(?!\d*[/?#])([^@]*)(@[^@]*)", re.DOTALL)
# Parameters begin here. Some cameras take them in the path, as in /user=me_password=it.
_PARAMETERS = re.compile(r"[?#;&]|[^/?#;&]*=")
_HARMLESS = re.compile(r"[?&;/_]((?:channel|subtype|stream|camera|profile)=\d{1,3})(?=[&;_.]|$)")


def is_remote(name: str) -> bool:
    """Whether this is no file but a URL, or a login and a host whose scheme was left out."""
    return bool(_ADDRESS.match(name.strip()) or _LOGIN.match(name)) and not os.path.lexists(name)


def scheme_of(address: str) -> str:
    found = _ADDRESS.match(address.strip())
    return found[1].rstrip(":/").lower() if found else ""


def shown(address: str) -> str:
    """The address without its login, and with only the parameters that number a channel."""
    found = _ADDRESS.match(address.strip())
    scheme, rest = (f"{scheme_of(address)}://", found[2]) if found else ("", address)
    login, _, place = rest.rpartition("@")
    if _PARAMETERS.search(login.partition("/")[2]) or "?" in login:
        return f"{scheme}..."  # The @ may lie among the parameters, with a token after it.
    bare = _PARAMETERS.split(place, maxsplit=1)[0]
    return scheme + "?".join(filter(None, [bare, "&".join(_HARMLESS.findall(place))]))


def hide_secrets(text: str) -> str:
    """The text with each address in it as `shown` gives it."""
    return _IN_TEXT.sub(lambda found: _shown_in_text(found[0]), text)


def _shown_in_text(found: str) -> str:
    address = found.rstrip(":,.)'\"")
    return shown(address) + found[len(address) :]


def normalised(address: str) -> str:
    """The address as FFmpeg reads it: a password may be typed as it is, where that is clear."""
    rest = address.strip().partition("/")[2].lstrip("/")
    if raw := _RAW_LOGIN.fullmatch(rest):
        rest = f"{raw[1]}:{quote(raw[2], safe='%', errors='surrogateescape')}{raw[3]}"
    authority = re.split("[/?#]", rest)[0]
    if ":" in authority and "@" in rest[len(authority) :]:
        raise InputError(
            "it is not clear where the address's password ends: in a password or a parameter, "
            "write @ as %40, / as %2F, ? as %3F and # as %23"
        )
    return f"{scheme_of(address)}://{rest}"
