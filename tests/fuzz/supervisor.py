"""Keep workers busy, outlive their crashes and hangs, and count what they find."""

import multiprocessing
import os
import re
import shlex
import signal
import time
from collections import Counter, deque
from contextlib import suppress
from multiprocessing.connection import wait

from fuzz import worker

STUCK_SECONDS = 300  # by the clock, for a worker that waits and so uses no CPU time
QUEUED = 4  # seeds for each worker, so that none waits for the supervisor


class _Job:
    """A worker's process. What it prints, as it dies, goes to a log."""

    def __init__(self, folder, make, ration_compiling):
        self.log, self.seeds, self.heard = folder.with_suffix(".log"), deque(), time.monotonic()
        self.pipe, theirs = multiprocessing.Pipe()

        def serve():
            self.pipe.close()
            signal.signal(signal.SIGINT, signal.SIG_IGN)  # the supervisor ends it
            with self.log.open("w") as log:
                os.dup2(log.fileno(), 2)
            worker.prepare(ration_compiling)
            while True:
                sample = make(theirs.recv())
                theirs.send((sample.kind, worker.examine(sample, folder)))

        self.process = multiprocessing.get_context("fork").Process(target=serve, daemon=True)
        self.process.start()
        theirs.close()

    def death(self):
        """An outcome that says how it ended."""
        self.process.join(1)
        self.process.kill()
        self.process.join()
        log = self.log.read_text(errors="replace")
        hung = -self.process.exitcode in (signal.SIGPROF, signal.SIGKILL)
        place = re.search(r'SUMMARY: .*|(?<=/nnkit/)[^"]*", line \d+', log)
        summary = (
            f"{'a hang' if hung else 'a crash'} at {place[0] if place else 'an unknown place'}"
        )
        return worker.Outcome([], [(summary.replace('", line ', ":"), [], log)])


class Supervisor:
    """`make` gives the sample for a seed."""

    def __init__(self, scratch, keep, make, ration_compiling, verbose):
        self.scratch, self.keep, self.make = scratch, keep, make
        self.ration_compiling, self.verbose = ration_compiling, verbose
        self.kinds, self.ends, self.faults = Counter(), Counter(), Counter()
        make(0)  # the corpus is built once, for all the workers

    def run(self, seeds, count):
        jobs = [self._start(number) for number in range(count)]
        try:
            self._feed(jobs, deque(seeds))
        finally:
            for job in jobs:
                job.process.kill()
                job.process.join()

    def _feed(self, jobs, waiting):
        while waiting or any(job.seeds for job in jobs):
            for job in jobs:
                while waiting and len(job.seeds) < QUEUED:
                    job.seeds.append(waiting.popleft())
                    with suppress(OSError):  # it has died, which reading will show
                        job.pipe.send(job.seeds[-1])
            ready = wait([job.pipe for job in jobs if job.seeds], timeout=10)
            for number, job in enumerate(jobs):
                stuck = job.seeds and time.monotonic() - job.heard > STUCK_SECONDS
                if (job.pipe in ready or stuck) and not self._hear(job):
                    waiting.extendleft(reversed(job.seeds))
                    jobs[number] = self._start(number)

    def _start(self, number):
        return _Job(self.scratch / str(number), self.make, self.ration_compiling)

    def _hear(self, job):
        """Take one result, and say whether the worker lives."""
        seed, job.heard, answer = job.seeds.popleft(), time.monotonic(), None
        with suppress(EOFError, OSError):
            answer = job.pipe.recv() if job.pipe.poll() else None
        kind, outcome = answer or (self.make(seed).kind, job.death())
        self.kinds[kind] += 1
        self.ends.update(outcome.ends)
        for summary, line, evidence in outcome.faults:
            self.faults[summary] += 1
            if self.faults[summary] == 1 or self.verbose:
                self._keep(seed, summary, line, evidence)
        return answer is not None

    def _keep(self, seed, summary, line, evidence):
        sample, folder = self.make(seed), self.keep / str(seed)
        worker.write_files(sample, folder)
        lines = [f"nnkit {shlex.join(each)}" for each in ([line] if line else sample.commands)]
        account = "\n".join([*lines, evidence])
        (folder / "fault.txt").write_text(f"{summary}\n{account}\n", errors="backslashreplace")
        print(f"seed {seed} ({sample.kind} of {sample.source}): {summary}", flush=True)
        if self.verbose:
            print(account)

    def report(self, seconds):
        for summary, count in self.faults.most_common():
            print(f"{count:7,}  {summary}")
        for command in sorted({command for command, _ in self.ends}):
            ends = sorted((end, n) for (name, end), n in self.ends.items() if name == command)
            told = (f"{'exit ' * end.isdigit()}{end}: {n:,}" for end, n in ends)
            print(f"{command:9}", ", ".join(told))
        print("mutations", ", ".join(f"{kind}: {n:,}" for kind, n in self.kinds.most_common()))
        kept = f", kept in {self.keep}" if self.faults else ""
        print(
            f"{self.kinds.total():,} inputs in {seconds:.0f} s, {self.faults.total()} faults{kept}"
        )
