"""The command line under a given start method, for tests that send it signals.

    python paced_cli.py START_METHOD HOLD_AT ARGUMENTS...

Past step HOLD_AT of a chain it crawls, and once it has saved such a step of both chains it prints "held".
"""

import multiprocessing
import signal
import sys
import time

from omixture import cli
from omixture.inference.checkpoints import Checkpoint
from omixture.inference.following import Follower

HOLD_AT, take, save = float(sys.argv[2]), Follower.take, Checkpoint.save
held = [False, False]


def crawling(self, *draw):
    take(self, *draw)
    time.sleep(0.5 * (self.position > HOLD_AT))


def announcing(self, number, track):
    save(self, number, track)
    held[number] = track.position >= HOLD_AT
    if all(held):
        print("held", flush=True)


Follower.take, Checkpoint.save = crawling, announcing
Follower.due = property(lambda self: self.position >= HOLD_AT)

if __name__ == "__main__":
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A test runner in the background may ignore it.
    multiprocessing.set_start_method(sys.argv[1])
    sys.exit(cli.main(sys.argv[3:]))
