"""One call to the daemon's control socket."""

import json
import socket
from collections.abc import Callable
from pathlib import Path
from typing import Any

from nodeplugin.errors import BadInputError, OperationError
from nodeplugin.names import CONTROL_SOCKET, MAX_CONTROL_REQUEST_BYTES

ANSWER_SECONDS = 20.0


def call(
    run_dir: Path, command: str, progress: Callable[[str], None] | None = None, **arguments: object
) -> Any:
    """A call that reports `progress` may take any time; the others must answer promptly."""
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
