"""Learns to balance CartPole's pole, with one learner and several actors in processes of their own.

The actors share one copy of the policy through opmux, which runs their calls together. After each
step of learning, the learner publishes the new weights. An untrained policy gets a return of about
20, and the most is 500. Stacking changes no bits, so each run on a machine prints the same figures.
"""

import argparse
import collections
import itertools
import multiprocessing
import signal
import statistics
import sys
import time
from multiprocessing.connection import Connection

from actor import POLICY, act

import opmux


def start_actor(seed: int, mux: opmux.Client) -> Connection:
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    context.Process(target=act, args=(seed, mux, theirs), daemon=True).start()
    theirs.close()
    return ours


def train(mux: opmux.Client, actor_count: int, steps: int, pause: float) -> float:
    actors = [start_actor(seed, mux) for seed in range(actor_count)]
    from learner import Learner  # Only here, since the actors import this file too.

    learner = Learner()
    mux.register(POLICY, learner.policy, learner.example)
    mux.update(POLICY, learner.policy)  # This also replaces what an earlier run has published.
    returns: collections.deque[float] = collections.deque(maxlen=2 * actor_count)
    for step in range(1, steps + 1) if steps else itertools.count(1):
        for actor in actors:
            actor.send(True)
        rollouts = [actor.recv() for actor in actors]
        learner.learn(rollouts)
        mux.update(POLICY, learner.policy)
        returns.extend(each for rollout in rollouts for each in rollout.returns)
        print(f"step {step}: return {statistics.fmean(returns):.1f}", flush=True)
        time.sleep(pause)
    return statistics.fmean(returns)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--actors", type=int, default=8)
    parser.add_argument("--steps", type=int, default=0, help="0, the default, runs until stopped")
    parser.add_argument("--pause", type=float, default=1, help="seconds between steps")
    parser.add_argument("--device", default="", help="binds the policy, as in gpu")
    parser.add_argument("--require", type=float, default=0, help="fails below this last return")
    arguments = parser.parse_args()
    # The first process of a container ignores every signal for which it has no handler.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    with opmux.connect(retry_for=300, device=arguments.device) as mux:
        last = train(mux, arguments.actors, arguments.steps, arguments.pause)
    if last < arguments.require:
        sys.exit(f"the return is below {arguments.require}")


if __name__ == "__main__":
    main()
