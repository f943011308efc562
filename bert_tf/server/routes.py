"""An HTTP route, as a plain function. It runs in a thread of its own, and may wait."""

import json
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from bert_tf.errors import UserError

Json = dict[str, Any]


class Request(NamedTuple):
    parts: Mapping[str, str]  # Of the path, by their names in the route's.
    content: bytes

    def json(self) -> Json:
        try:
            body = json.loads(self.content.decode("utf-8-sig"))
        except UnicodeDecodeError as error:
            message = f"The body is not UTF-8 at byte {error.start}. Send it as UTF-8."
            raise UserError(message) from None
        except ValueError as error:
            raise UserError(f"The body is not JSON: {error}") from None
        except RecursionError:
            raise UserError("The body's JSON is nested too deeply.") from None
        if not isinstance(body, dict):
            raise UserError("The body must be a JSON object.")
        return body


class Document(NamedTuple):
    """A reply that is not JSON."""

    content: bytes
    content_type: str


def plain_error(message: str) -> Json:
    return {"error": message}


class Route(NamedTuple):
    name: str  # In the metrics.
    method: str
    path: str  # With parts such as {name}, or {name:pattern}.
    answer: Callable[[Request], Json | Document]
    error: Callable[[str], Json] = plain_error
