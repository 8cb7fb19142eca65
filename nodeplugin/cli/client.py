"""Calls the daemon on its control socket, and decodes the answers."""

import json
import socket
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import msgspec

from nodeplugin.errors import BadInputError, OperationError
from nodeplugin.names import CONTROL_SOCKET, MAX_CONTROL_REQUEST_BYTES
from nodeplugin.status import Report, StatusReport
from nodeplugin.text import shorten

ANSWER_SECONDS = 20.0

_Report = TypeVar("_Report", bound=Report)


def status(run_dir: Path) -> StatusReport:
    return decode(call(run_dir, "status"), StatusReport)


def decode(answer: object, kind: type[_Report]) -> _Report:
    """Read the result of `call` as the report that its command gives."""
    try:
        return msgspec.convert(answer, kind)
    except msgspec.ValidationError as error:
        raise OperationError(
            f"cannot read the daemon's answer ({shorten(error)}); use the command of its release"
        ) from None


def call(
    run_dir: Path, command: str, progress: Callable[[str], None] | None = None, **arguments: object
) -> object:
    """Send a command, and return its result as plain JSON values, which `--json` prints as is.

    The daemon must answer within `ANSWER_SECONDS`. If `progress` is given, the call may take any
    time once the daemon has sent a first line of progress.
    """
    path = run_dir / CONTROL_SOCKET
    request = json.dumps({"command": command, **arguments}).encode() + b"\n"
    if len(request) > MAX_CONTROL_REQUEST_BYTES:
        raise BadInputError("the question to the daemon is over 1 MiB; ask about fewer containers")
    try:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(ANSWER_SECONDS)
            connection.connect(str(path))
            connection.sendall(request)
            for line in connection.makefile("rb"):
                message = json.loads(line)
                if "result" in message:
                    return message["result"]
                if "error" in message:
                    raise (BadInputError if message["badInput"] else OperationError)(
                        message["error"]
                    )
                if progress:
                    connection.settimeout(None)
                    progress(message["progress"])
    except PermissionError:
        raise OperationError(f"{path} is for root only; run this with sudo") from None
    except TimeoutError:
        raise OperationError(f"the daemon at {path} does not answer; is it stopped?") from None
    except (FileNotFoundError, ConnectionRefusedError):
        raise OperationError(f"no daemon listens at {path}; start it, or set --run-dir") from None
    except (OSError, json.JSONDecodeError) as error:
        raise OperationError(f"lost the daemon at {path}: {error}") from None
    raise OperationError("the daemon stopped before it answered; its next start ends any move")
