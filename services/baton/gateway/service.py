"""The gateway process: load its models' text side, join the mesh, listen until told to stop, and drain."""

import asyncio
import resource
from contextlib import AsyncExitStack, suppress
from ipaddress import ip_address

import structlog

from baton.bus.interface import Bus
from baton.bus.tasks import cancel, run_until
from baton.gateway.access import load_keys
from baton.gateway.admission import Queue
from baton.gateway.app import build_app, listen
from baton.gateway.catalog import Catalog
from baton.gateway.counts import Counts
from baton.gateway.engine import Engine
from baton.gateway.link import MeshLink
from baton.gateway.live.handshake import read_origins
from baton.gateway.opening import open_model
from baton.gateway.options import GatewayOptions
from baton.gateway.record import Records
from baton.gateway.traffic import Traffic
from baton.protocol.keys import Keys

OPEN_FILES = (65_536, 10_240)  # the second is the most that some systems grant

log = structlog.get_logger()


async def run(
    bus: Bus, options: GatewayOptions, stop: asyncio.Event, hurry: asyncio.Event | None = None
) -> None:
    """Serve until `stop` is set, then drain; `hurry` cuts that short.

    `StartError` and `ModelError` carry a message for the user.
    """
    keyring = load_keys(options.api_keys, options.keys_file)
    origins = read_origins(options.origins)
    own = [await asyncio.to_thread(open_model, each) for each in options.models]
    if not options.model and (options.aliases or options.chat_template):
        log.warning("--alias and --chat-template do nothing, since this gateway was given no model")
    _raise_open_files()
    traffic, queue = Traffic(), Queue(options.max_queue)
    counts = Counts(lambda: {tier: lane.total["requests"] for tier, lane in queue.tiers.items()})
    link = MeshLink(bus, options.namespace, patience=options.recovery_seconds, counts=counts)
    # The link closes first, so that running requests are told why they end before their connections go.
    async with AsyncExitStack() as http, link as mesh:
        catalog = Catalog(
            mesh, own[0] if own else None, lambda name: open_model(options.announced(name)), own[1:]
        )
        engine = Engine(catalog, Records(bus, Keys(options.namespace), options.resume_seconds))
        app = build_app(engine, keyring, queue, traffic, origins, counts, options.response_seconds)
        addresses = await http.enter_async_context(listen(app, options.host, options.port))
        http.push_async_callback(cancel, asyncio.create_task(catalog.watch()))
        log.info("listening", host=options.host, port=addresses[0][1])
        if not keyring.keys and not all(ip_address(host).is_loopback for host, _ in addresses):
            log.warning(
                "listening beyond loopback with no API key: anyone who can reach this port can use it. "
                "Set --api-key or --keys-file",
                host=options.host,
            )
        await stop.wait()
        traffic.draining.set()
        await run_until(hurry or asyncio.Event(), _drain(traffic, options.drain_seconds))


async def _drain(traffic: Traffic, seconds: float) -> None:
    if traffic.running:
        log.info("draining", requests=traffic.running, seconds=seconds)
    with suppress(TimeoutError):
        await asyncio.wait_for(traffic.idle.wait(), seconds)


def _raise_open_files() -> None:
    """Each connection takes a file, and the usual soft limit is 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in OPEN_FILES:
        allowed = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        with suppress(OSError, ValueError):
            if 0 <= soft < allowed:
                resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
            return
