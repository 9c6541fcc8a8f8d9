"""A real `dask scheduler` and one-thread `dask worker` processes, all on loopback."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from distributed import Client

_PRIVATE = "--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
_STARTING_S = 120


class LocalCluster:
    """`with LocalCluster(2) as cluster:` gives `cluster.address`, and `cluster.client` to watch it with."""

    def __init__(self, workers):
        self._folder = tempfile.TemporaryDirectory(prefix="resect-cluster-")
        self._processes, self.workers, self.client = [], [], None
        self._log = Path(self._folder.name, "log")
        try:
            self.address = self._start_scheduler()
            self.client = Client(self.address, set_as_default=False)
            self.add_workers(workers)
        except BaseException:
            self.close()
            raise

    def _start(self, *arguments, env=None, cwd=None):
        with self._log.open("a") as log:
            command = [sys.executable, "-m", "dask", *arguments, *_PRIVATE]
            settings = os.environ | {"DASK_TEMPORARY_DIRECTORY": self._folder.name} | (env or {})
            self._processes.append(subprocess.Popen(command, stdout=log, stderr=log, env=settings, cwd=cwd))
        return self._processes[-1]

    def _wait_until(self, is_ready):
        deadline = time.monotonic() + _STARTING_S
        while not is_ready():
            if time.monotonic() > deadline or self._processes[-1].poll() is not None:
                raise RuntimeError(f"the cluster did not start:\n{self._log.read_text()}")
            time.sleep(0.05)

    def _start_scheduler(self):
        file = Path(self._folder.name, "scheduler.json")
        self.scheduler = self._start("scheduler", "--port", "0", "--scheduler-file", str(file))
        self._wait_until(lambda: file.exists() and file.read_text().rstrip().endswith("}"))
        return json.loads(file.read_text())["address"]

    def _settle(self):
        self._wait_until(lambda: len(self.client.nthreads()) == len(self.workers))

    def add_workers(self, count=1, env=None, cwd=None):
        """Without a nanny, so that a killed worker stays dead. `env` is added to their environment."""
        options = "--nthreads", "1", "--no-nanny", "--memory-limit", "0"
        self.workers += [self._start("worker", self.address, *options, env=env, cwd=cwd) for _ in range(count)]
        self._settle()

    def kill_worker(self, index=-1):
        """Without warning, as a power cut would. Returns once the scheduler has noticed."""
        worker = self.workers.pop(index)
        worker.kill()
        worker.wait()
        self._processes.remove(worker)
        self._settle()

    def close(self):
        if self.client:
            self.client.close()
        for process in self._processes:
            process.kill()
            process.wait()
        self._folder.cleanup()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()
