"""Clusters as users start them: `dask scheduler` and `dask worker`, in a directory of their own."""

import json
import os
import signal
import subprocess
import sys
import urllib.request
from contextlib import ExitStack, suppress

import psutil
from distributed import Client
from helpers import wait_until


def interruptible():
    """For `preexec_fn`: a shell's background jobs ignore SIGINT, and pass that on."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # nohup would pass on its deafness


def stop(process):
    with suppress(psutil.NoSuchProcess):
        for each in [process, *process.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                each.kill()
    process.wait()


def http_pages(scheduler):
    """The paths that a scheduler and its workers serve to anyone on this machine."""
    workers = scheduler.workers.values()
    ports = [scheduler.http_server.port, *(each.services["dashboard"] for each in workers)]
    direct, pages = urllib.request.build_opener(urllib.request.ProxyHandler({})), set()
    for port in ports:
        with direct.open(f"http://127.0.0.1:{port}/sitemap.json") as answer:
            pages |= set(json.load(answer)["paths"])
    return pages


class HandStarted(ExitStack):
    def __init__(self, home, *scheduler_options):
        super().__init__()
        self.home, self.workers, file = home, [], home / "scheduler.json"
        self._start(["scheduler", "--port", "0", "--scheduler-file", file, *scheduler_options])
        wait_until(lambda: file.exists() and file.read_text().rstrip().endswith("}"))
        self.address = json.loads(file.read_text())["address"]
        self.client = self.enter_context(Client(self.address, set_as_default=False))
        self.on = {"client": self.client, "progress": False}

    def add_workers(self, count, within=(), wait=True, **options):
        """`within` are words to put before the command."""
        expected = len(self.client.nthreads()) + count
        words = ["worker", self.address, "--nthreads", "1", "--memory-limit", "2GB"]
        self.workers += [self._start(words, within, **options) for _ in range(count)]
        if wait:
            self.client.wait_for_workers(expected, 120)

    def _start(self, role, within=(), python=(sys.executable,), **options):
        loopback = ["--host", "127.0.0.1", "--dashboard-address", "127.0.0.1:0"]
        words = map(str, [*within, *python, "-m", "dask", *role, *loopback])
        process = psutil.Popen(list(words), cwd=self.home, stderr=subprocess.DEVNULL, **options)
        self.callback(stop, process)
        return process


def replace_workers(client, addresses):
    """Kill them, and wait for their nannies to start others. Dask's own restart sometimes hangs."""
    count = len(client.nthreads())
    for pid in client.run(os.getpid, workers=addresses).values():
        os.kill(pid, signal.SIGKILL)
    wait_until(lambda: len(client.nthreads().keys() - set(addresses)) == count)
