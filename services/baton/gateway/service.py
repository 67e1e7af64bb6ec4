"""The gateway process: load tokenizers and templates, join the mesh, listen until told to stop, and drain."""

import asyncio
import resource
import socket
from contextlib import AsyncExitStack, suppress
from ipaddress import ip_address

import structlog

from baton.bus.interface import Bus, RateStore
from baton.gateway.access.active_requests import ActiveRequests
from baton.gateway.access.admission import AdmissionQueue
from baton.gateway.access.generated_key import FILE, keep_key
from baton.gateway.access.keys import Keyring, load_keys
from baton.gateway.access.rates import SharedRates
from baton.gateway.access.reloading import KeysReloader
from baton.gateway.api.error_replies import error_reply
from baton.gateway.app import build_app
from baton.gateway.chat.loading import open_model
from baton.gateway.errors import StartError
from baton.gateway.http.connections import listen
from baton.gateway.http.cross_site import CrossSiteGuard, read_origins
from baton.gateway.images.reader import ImageReader
from baton.gateway.mesh.client import MeshClient
from baton.gateway.mesh.counters import GatewayCounters
from baton.gateway.mesh.demand import NO_LOADER
from baton.gateway.options import GatewayOptions
from baton.gateway.run.catalog import ModelCatalog
from baton.gateway.run.engine import Engine
from baton.gateway.run.on_demand import OnDemandModels
from baton.gateway.stored.storage import StorageOptions
from baton.gateway.stored.streams import StreamStore
from baton.host.heap import hold_thresholds
from baton.host.tasks import cancel, run_until, wait_at_most
from baton.protocol.errors import SetupError
from baton.protocol.keys import BusKeys

OPEN_FILES = (65_536, 10_240)  # the second is the most that some systems grant

log = structlog.get_logger()


async def run(
    bus: Bus,
    options: GatewayOptions,
    stop: asyncio.Event,
    hurry: asyncio.Event | None = None,
    reload: asyncio.Event | None = None,
) -> None:
    """Serve until `stop` is set, then drain; `hurry` cuts that short. `reload` has the keys file read.

    `StartError` and `ModelError` carry a message for the user.
    """
    guard = CrossSiteGuard(read_origins(options.allow_origin), options.allow_host, options.host)
    secrets = [key.get_secret_value() for key in options.api_key]
    reloader = await asyncio.to_thread(KeysReloader, path, secrets) if (path := options.keys_file) else None
    keyring = reloader.keyring if reloader else await asyncio.to_thread(_fixed_keyring, options, secrets)
    own = [await asyncio.to_thread(open_model, each) for each in options.models]
    if not options.has_model and (options.alias or options.chat_template):
        log.warning("--alias and --chat-template do nothing, since this gateway was given no model")
    _raise_open_files()
    rates = SharedRates(bus, BusKeys(options.namespace)) if isinstance(bus, RateStore) else None
    active, queue = ActiveRequests(stop), AdmissionQueue(options.max_queue, rates=rates)
    counters = GatewayCounters(lambda: {tier: lane.total["requests"] for tier, lane in queue.tiers.items()})
    on_demand = OnDemandModels(options) if options.loads_on_demand else None
    demands = on_demand.demands if on_demand else None
    client = MeshClient(bus, options.namespace, options.recovery_seconds, counters, demands)
    # The client closes first, so that running requests are told why they end before their connections go.
    async with AsyncExitStack() as http, client as mesh:
        upkeep = [asyncio.create_task(rates.run())] if rates else []  # which goes on through a drain
        upkeep += [asyncio.create_task(reloader.run(reload or asyncio.Event()))] if reloader else []
        http.push_async_callback(cancel, *upkeep)
        catalog = ModelCatalog(
            mesh, own, lambda name, wanted: open_model(options.announced(name), wanted), on_demand
        )
        if on_demand:
            hold_thresholds()  # tokenizers come and go
            await on_demand.shelf.rescan()
            if not on_demand.demands.has_loader:
                log.warning(f"{NO_LOADER}; until one is, this gateway serves only what batchers announce")
        streams = StreamStore(bus, BusKeys(options.namespace), options.resume_seconds)
        engine = Engine(catalog, streams, images=ImageReader(options.fetch_images))
        storage = StorageOptions.of(options)
        app = build_app(engine, keyring, queue, active, guard, counters, storage, options.allow_pull)
        listening = listen(app, options.host, options.port, error_reply, options.access_log)
        addresses = await http.enter_async_context(listening)
        log.info("listening", host=options.host, port=addresses[0][1])
        await run_until(stop, _watch(catalog, upkeep))
        await run_until(hurry or asyncio.Event(), _drain(active, options.drain_seconds))


def _fixed_keyring(options: GatewayOptions, secrets: list[str]) -> Keyring:
    """Beyond loopback it has a key, unless the operator has said otherwise."""
    keyring = load_keys(secrets)
    if keyring.needs_key or _is_loopback(options.host):
        return keyring
    if options.no_api_key:
        log.warning("listening beyond loopback with no API key: anyone who can reach this port can use it")
        return keyring
    if options.data_dir is None:
        raise StartError("A server beyond loopback needs --api-key, or a --data-dir to keep its own in.")
    key = keep_key(options.data_dir)
    with suppress(OSError):  # the file has it too
        print(f"Baton's API key is {key} (kept in {options.data_dir / FILE})", flush=True)
    return load_keys([key])


def _is_loopback(host: str) -> bool:
    try:
        return all(ip_address(address[0]).is_loopback for *_, address in socket.getaddrinfo(host, None))
    except (OSError, UnicodeError):
        return False


async def _watch(catalog: ModelCatalog, upkeep: list[asyncio.Task[None]]) -> None:
    try:
        await asyncio.gather(catalog.watch(), *map(asyncio.shield, upkeep))
    except Exception as error:
        log.exception("the watch on models and keys failed")
        raise SetupError("the gateway stopped, since it could not watch its models and keys.") from error


async def _drain(active: ActiveRequests, seconds: float) -> None:
    if active.running:
        log.info("draining", requests=active.running, seconds=seconds)
    await wait_at_most(active.idle, seconds)


def _raise_open_files() -> None:
    """Each connection takes a file, and the usual soft limit is 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for wanted in OPEN_FILES:
        allowed = wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)
        with suppress(OSError, ValueError):
            if 0 <= soft < allowed:
                resource.setrlimit(resource.RLIMIT_NOFILE, (allowed, hard))
            return
