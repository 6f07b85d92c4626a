"""What PyTorch calls through the package's entry points. It loads neither the library nor MPI."""

import os
from collections.abc import Iterator
from datetime import timedelta
from typing import Any
from urllib.parse import parse_qs, urlparse


def is_launched_by_mpi() -> bool:
    return any(name in os.environ for name in ("OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK"))


def _create_group(options: Any, _backend_options: Any) -> Any:
    from lockstep._backend import create_group

    return create_group(options)


def register_backend() -> None:
    import torch.distributed as dist

    if "lockstep" not in dist.Backend.backend_list:
        dist.Backend.register_backend("lockstep", _create_group, extended_api=True, devices=["cpu"])


def on_import_of_torch() -> None:
    """Under mpirun, MPI supplies what env:// lacks. A launch that has it all is left alone."""
    import torch.distributed as dist

    if not dist.is_available():
        return
    register_backend()
    if not is_launched_by_mpi():
        return
    from torch.distributed.rendezvous import _rendezvous_handlers

    from_environment = _rendezvous_handlers["env"]

    def rendezvous(url: str, timeout: timedelta = timedelta(minutes=30), **options: Any) -> Any:
        given = {*os.environ, *(name.upper() for name in parse_qs(urlparse(url).query))}
        if not given >= {"RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT"}:
            _set_ranks()
        if "MASTER_ADDR" in given and "MASTER_PORT" in given:
            return from_environment(url, timeout=timeout, **options)
        return _open_store(timeout)

    _rendezvous_handlers["env"] = rendezvous


def _set_ranks() -> None:
    """Sets the variables that torchrun would, for the script as well as for PyTorch."""
    from lockstep._job import world

    rank, hosts = world().rank, world().hosts
    for name, value in {
        "RANK": rank,
        "WORLD_SIZE": len(hosts),
        "LOCAL_RANK": hosts[:rank].count(hosts[rank]),
        "LOCAL_WORLD_SIZE": hosts.count(hosts[rank]),
    }.items():
        os.environ.setdefault(name, str(value))


def _open_store(timeout: timedelta) -> Iterator[tuple[Any, int, int]]:
    """Lockstep needs no store, but groups of other back ends do. Rank 0 takes any free port."""
    from torch.distributed import TCPStore

    from lockstep._job import broadcast_object, world

    job = world()
    host = job.hosts[0] if len(set(job.hosts)) > 1 else "localhost"
    server = None
    if job.rank == 0:
        server = TCPStore(host, 0, job.size, True, timeout, wait_for_workers=False)
    port = broadcast_object(job, 0 if server is None else server.port)
    store = server if server is not None else TCPStore(host, port, job.size, False, timeout)
    # Rank 0 must not go, and take the server along, while others connect.
    job.barrier()
    yield store, job.rank, job.size
