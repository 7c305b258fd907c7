"""Kill one of two ranks at random times. Gloo alone fails to detect 4 in 10 of these kills."""

import multiprocessing
import os
import random
import signal
import socket
import time

import pytest
import torch

from ga3c.distributed.group import RankLostError
from ga3c.distributed.torch_group import TorchProcessGroup

FORK = multiprocessing.get_context("fork")  # torch is imported once for all trials


def run_collectives(rank, port, barrier):
    os.environ.update(RANK=str(rank), WORLD_SIZE="2", LOCAL_RANK="0", LOCAL_WORLD_SIZE="1")
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port))
    group = TorchProcessGroup(lambda: None, timeout=300)
    barrier.wait()
    with pytest.raises(RankLostError):
        while True:
            group.gather(rank)
            group.all_reduce_sum([torch.zeros(9000)])
            time.sleep(random.uniform(0, 0.002))


for _ in range(15):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    barrier = FORK.Barrier(3)
    killed_process, surviving_process = (
        FORK.Process(target=run_collectives, args=(rank, port, barrier), daemon=True)
        for rank in (0, 1)
    )
    killed_process.start(), surviving_process.start(), barrier.wait(60)
    time.sleep(random.uniform(0.03, 0.05))
    os.kill(
        surviving_process.pid, signal.SIGSTOP
    )  # so that a message and the disconnect arrive together
    time.sleep(0.03)
    killed_process.kill(), killed_process.join()
    os.kill(surviving_process.pid, signal.SIGCONT)
    surviving_process.join(30)
    assert surviving_process.exitcode == 0
