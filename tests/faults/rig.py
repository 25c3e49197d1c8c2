"""A local cluster, a job on it, and the things that can go wrong."""

import signal
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import pandas as pd
import psutil
import yaml

from raypipe.cluster.local_state import LocalCluster
from raypipe.storage.location import PARTIAL_PREFIX, Location
from raypipe.training.checkpoints import newest_checkpoint
from tests.helpers import job_settings, write_files
from tests.processes import RAYPIPE, Started, alive, kill, own_environment, summary_of, wait_for

RAY = str(Path(sys.executable).with_name("ray"))
ENDLESS = 10**6


class Rig:
    program = RAYPIPE

    def __init__(self, folder):
        self.folder, self.run, self.log = folder, folder / "runs/test", folder / "driver.log"
        self.driver = None
        self._stack = ExitStack()

    def close(self):
        self._stack.close()
        self.down()
        if self.log.exists():
            print(self.log.read_text())  # shown if the test fails

    def environment(self):
        return own_environment()

    def command(self, *arguments, status=0, program=None):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "timeout": 900}
        words = [*(program or self.program), *map(str, arguments)]
        result = subprocess.run(words, cwd=self.folder, env=self.environment(), **options)
        assert result.returncode == status, result.stdout
        return result.stdout

    # The cluster

    def up(self, nodes, cpus=1):
        self.cpus = cpus
        return self.command("cluster", "up", "--nodes", nodes, "--cpus", cpus, "--port", 0, "--dashboard-port", 0)

    def down(self):
        self.command("cluster", "down")

    def add_nodes(self, count):
        self.command("cluster", "add", "--nodes", count)

    def kill_node(self, node):
        self.command("cluster", "remove", node.name, "--kill")

    def drain_node(self, node):
        self.command("cluster", "remove", node.name)

    @property
    def cluster(self):
        return LocalCluster.load()

    @property
    def address(self):
        return self.cluster.address

    @property
    def nodes(self):
        return self.cluster.nodes

    def processes(self):
        return {process for node in self.nodes for process in node.processes()}

    def node_of(self, rank):
        node_id = self.summary["workers"][rank]["node"]
        return next(node for node in self.nodes if node.node_id == node_id)

    def ray_job(self, verb, *arguments, status=0):
        return self.command("job", verb, "--address", self.cluster.dashboard, *arguments, status=status, program=[RAY])

    # The job

    def write_job(self, frame, **sections):
        train = {"batch_size": 24, "max_steps": ENDLESS, "checkpoint_every": 7, "audit": True}
        sections["train"] = train | sections.get("train", {})
        sections["scale"] = {"use_gpu": False, "cpus_per_worker": 1} | sections.get("scale", {})
        settings = job_settings(self.folder, write_files(frame, self.folder / "data"), **sections)
        (self.folder / "job.yaml").write_text(yaml.safe_dump(settings))

    def start(self, *overrides):
        arguments = ["train", "job.yaml", *overrides, "--address", self.address]
        log = self._stack.enter_context(self.log.open("a"))
        self.driver = self._stack.enter_context(
            Started(arguments, self.program, cwd=self.folder, stdout=log, env=self.environment())
        )

    def train(self, *overrides, status=0):
        return self.command("train", "job.yaml", *overrides, "--address", self.address, status=status)

    @property
    def summary(self):
        return summary_of(self.run)

    def wait_until(self, condition, what):
        def holds():
            assert self.driver is None or self.driver.poll() is None, f"the job ended before {what}"
            return condition()

        return wait_for(holds, what, timeout=240)

    def wait_for_steps(self, after_start=0, workers=None, steps=10):
        """Until a later start of the workers, if need be of this many, has made some steps."""

        def stepping():
            starts = self.summary["workers_by_start"]
            fits = len(starts) > after_start and workers in (None, starts[-1]) and self.summary["workers"]
            return fits and (pd.read_csv(self.run / "metrics.csv").start == len(starts)).sum() >= steps

        self.wait_until(stepping, f"steps on {workers or 'any'} workers")

    def survive(self, fault, workers=None):
        starts = len(self.summary["workers_by_start"])
        fault()
        self.wait_for_steps(starts, workers)

    def seconds_to_survive(self, fault, workers):
        """From the fault to the first step of the next start."""
        starts, began = len(self.summary["workers_by_start"]), time.time()
        self.survive(fault, workers)
        return pd.read_csv(self.run / "metrics.csv").query(f"start > {starts}").time.min() - began

    def interrupt(self, number=signal.SIGINT):
        self.driver.send_signal(number)
        assert self.driver.wait(90) == 1
        assert self.summary["status"] == "interrupted"

    # Faults

    def kill_rank(self, rank):
        psutil.Process(self.summary["workers"][rank]["pid"]).kill()

    def kill_rank_while_validating(self, rank):
        self.wait_until(lambda: self.summary["activity"] == "training", "training")
        self.wait_until(lambda: self.summary["activity"] == "validating", "a validation")
        self.kill_rank(rank)

    def kill_rank_zero_while_it_writes(self):
        """It is frozen first, to be sure that the file is still unfinished."""
        writer, deadline = psutil.Process(self.summary["workers"][0]["pid"]), time.monotonic() + 120
        while time.monotonic() < deadline:
            if partial := list((self.run / "checkpoints").glob(f"{PARTIAL_PREFIX}*")):
                writer.suspend()
                wait_for(lambda: writer.status() == psutil.STATUS_STOPPED, "the writer to freeze")
                if partial[0].exists():
                    writer.kill()
                    return
                writer.resume()
        raise AssertionError("no checkpoint write was caught")

    def windowing_processes(self, processes=None):
        return windowing_processes(processes or self.processes())

    def kill_windowing(self):
        """Ray Data replaces it, without a restart of the workers."""
        before, step = self.windowing_processes(), self.summary["steps"]
        before[0].kill()
        self.wait_until(lambda: set(self.windowing_processes()) - set(before), "a new windowing process")
        self.wait_until(lambda: self.summary["steps"] > step + 20, "more steps")

    def kill_driver(self):
        self.driver.kill()
        self.driver.wait()
        self.start()

    def kill_everything(self):
        nodes = len([node for node in self.nodes[1:] if node.processes()])
        kill([psutil.Process(self.driver.pid), *self.processes()])
        self.driver.wait()
        self.down()
        self.up(nodes, self.cpus)
        self.start()

    def freeze(self, node):
        for process in node.processes():
            with suppress(psutil.NoSuchProcess):
                process.suspend()

    # Checks

    def finish_beside_an_undisturbed_run(self, *overrides, at_least=0):
        """Stop the endless job, finish it a little further on, and train as far again without faults."""
        self.interrupt()
        limit = f"train.max_steps={max(self.summary['steps'] + 5, at_least)}"
        self.train(limit)
        self.train(limit, "name=calm", *overrides)
        calm = self.run.with_name("calm")
        assert len(summary_of(calm)["workers_by_start"]) == 1
        pd.testing.assert_frame_equal(batches_of(self.run), batches_of(calm))
        audit, summary = batches_of(self.run), self.summary
        assert len(audit) == summary["windows_seen"] and not audit.drop(columns="step").duplicated().any()
        assert pd.read_csv(self.run / "metrics.csv").step.is_monotonic_increasing
        return calm


def windowing_processes(processes):
    return processes_titled("CutWindows", processes)


def processes_titled(title, processes):
    found = []
    for process in alive(processes):
        with suppress(psutil.Error):
            found += [process] if title in " ".join(process.cmdline()) else []
    return found


def batches_of(run):
    audit = pd.read_parquet(run / "audit")
    return audit.sort_values(["step", "rank"], kind="stable", ignore_index=True).drop(columns="rank")


def last_checkpoint(run):
    warnings = []
    checkpoint = newest_checkpoint(Location.of(run / "checkpoints"), warnings.append)
    assert not warnings
    return checkpoint
