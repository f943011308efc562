"""Why a request gets no answer. Any other `UserError` is a bad request."""

from http import HTTPStatus

from bert_tf.errors import UserError


class Refusal(UserError):
    def __init__(self, status: HTTPStatus, message: str) -> None:
        super().__init__(message)
        self.status = status


def status_of(error: UserError) -> HTTPStatus:
    return error.status if isinstance(error, Refusal) else HTTPStatus.BAD_REQUEST


def too_large(limit: int) -> Refusal:
    message = f"The request is over {limit} bytes. Send fewer texts."
    return Refusal(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, message)
