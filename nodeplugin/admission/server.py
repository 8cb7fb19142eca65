"""The HTTPS server that the API server calls."""

import asyncio
import logging
import signal
import ssl
from collections.abc import Awaitable, Callable
from functools import partial

import msgspec
from aiohttp import web

from nodeplugin.admission.objects import AdmissionRequest, Json, Review
from nodeplugin.admission.reviewer import Reviewer
from nodeplugin.errors import OperationError
from nodeplugin.text import shorten

log = logging.getLogger(__name__)

_MAX_BODY = 4 * 1024 * 1024  # the API server's own limit for an object is 3 MiB


async def serve(reviewer: Reviewer, host: str, port: int, tls: ssl.SSLContext) -> None:
    """Run until SIGTERM or SIGINT, then finish the requests in flight."""
    app = web.Application(client_max_size=_MAX_BODY)
    app.router.add_post("/mutate", partial(_review, reviewer.mutate))
    app.router.add_post("/validate", partial(_review, reviewer.validate))
    app.router.add_get("/healthz", _healthy)
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=10)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host or None, port, ssl_context=tls).start()
        except OSError as error:
            raise OperationError(
                f"cannot listen on {host}:{port} ({error.strerror}); choose another --address"
            ) from None
        log.info("serving admission requests on %s:%d", host, port)
        await stop.wait()
    finally:
        await runner.cleanup()


async def _review(
    decide: Callable[[AdmissionRequest], Awaitable[Json]], call: web.Request
) -> web.Response:
    try:
        request = msgspec.json.decode(await call.read(), type=Review).request
        response = {"uid": request.uid, **await decide(request)}
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        reason = f"expected an AdmissionReview of a pod: {shorten(error, 400)}"
        return web.Response(status=400, text=reason)
    except OperationError as error:
        # An error and not a refusal, so that the configured failurePolicy decides.
        log.warning("%s", error)
        return web.Response(status=503, text=str(error))
    return web.json_response(
        {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}
    )


async def _healthy(_: web.Request) -> web.Response:
    return web.Response(text="ok\n")
