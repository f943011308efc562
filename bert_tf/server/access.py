"""Who gets an answer.

A web page can send requests to loopback, and can read the replies once its own name resolves to
that address. So without a key only local names are served, and no other origin ever is.
"""

import base64
import contextlib
import hmac
import ipaddress
import os
import urllib.parse
from collections.abc import Mapping
from http import HTTPStatus

from bert_tf.errors import UserError
from bert_tf.export.options import KEY_VARIABLE
from bert_tf.server.options import ServerOptions
from bert_tf.server.refusals import Refusal


class Access:
    def __init__(self, options: ServerOptions) -> None:
        self._key = os.environ.get(KEY_VARIABLE, "").strip()
        self._is_local = _is_loopback(options.host)
        if KEY_VARIABLE in os.environ and options.require_api_key and not self._key:
            raise UserError(f"{KEY_VARIABLE} is empty. Set it to a key, or unset it.")
        if self._key and not options.require_api_key:
            raise UserError(f"{KEY_VARIABLE} is set. Unset it, or drop --norequire_api_key.")
        if options.require_api_key and not (self._key or self._is_local):
            raise UserError(
                f"--host={options.host} lets other machines in. Set {KEY_VARIABLE} to a key that "
                "clients must send; or, to answer anyone, add --norequire_api_key."
            )

    def check_browser(self, headers: Mapping[str, str]) -> None:
        host, origin = headers.get("Host", "localhost"), headers.get("Origin")
        if self._is_local and not self._key and not _is_loopback(_name_in(host)):
            raise Refusal(
                HTTPStatus.FORBIDDEN,
                f"This server answers only as localhost, not as {host!r:.80}. Behind a proxy, set "
                f"{KEY_VARIABLE}.",
            )
        if origin is not None and origin.lower().partition("://")[2] != host.lower():
            raise Refusal(HTTPStatus.FORBIDDEN, f"A page from {origin!r:.80} may not ask here.")

    def check_key(self, authorization: str) -> None:
        if self._key and not hmac.compare_digest(_key_in(authorization), os.fsencode(self._key)):
            message = "Send this server's key in the header 'Authorization: Bearer KEY'."
            raise Refusal(HTTPStatus.UNAUTHORIZED, message)


def _key_in(authorization: str) -> bytes:
    """A browser sends it as the password of any user."""
    scheme, _, value = authorization.partition(" ")
    if scheme.lower() == "bearer":
        return os.fsencode(value.strip())
    if scheme.lower() == "basic":
        with contextlib.suppress(ValueError):
            return base64.b64decode(value).partition(b":")[2]
    return b""


def _name_in(host: str) -> str:
    try:
        return urllib.parse.urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""


def _is_loopback(name: str) -> bool:
    try:
        return ipaddress.ip_address(name).is_loopback
    except ValueError:
        return f".{name.lower()}".removesuffix(".").endswith(".localhost")
