import concurrent.futures
import copy
import os
import re
import subprocess
import sys

import adamw
import minilm
import pytest
import small_adds
import torch
from daemon import BIN, ROOT, clean_environment
from references import PyTorchAdamW, PyTorchMiniLM

EXAMPLES = ROOT / "client" / "examples"


@pytest.mark.parametrize(
    ("name", "words"),
    [("small_adds", " = "), ("dataloader", "(32, 3, 224, 224)"), ("adamw", "accuracy 0.9")],
)
def test_it_runs_as_a_program(python, name, words):
    assert words in python(EXAMPLES / f"{name}.py")


def test_the_readmes_lines_work_when_pasted():
    (block,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.S)
    paths = {"PATH": f"{BIN}:{os.environ['PATH']}", "PYTHONPATH": f"{ROOT}/client/python"}
    done = subprocess.run(
        [sys.executable, "-B", "-i"],
        input=block + "\n",
        env=clean_environment() | paths,
        capture_output=True,
        text=True,
    )
    assert block.count("\n") < 10 and "Error" not in done.stderr
    assert done.stdout.splitlines()[-1] == "1000 (1, 4)"


def test_teacher(python, shared):
    losses = [float(line.split()[1]) for line in python(EXAMPLES / "teacher.py").splitlines()]
    (counted,) = [each for each in shared.stats().models if each.name == "vision.teacher"]
    shared.unregister("vision.teacher")
    assert len(losses) == 16 and losses[-1] < losses[0] - 0.5 and counted.calls == 512


def test_small_adds(shared):
    adds = small_adds.SmallAdds(shared)
    for _ in range(2):
        adds.xs[-1] += 1
        adds.run()
        assert torch.equal(torch.stack(adds.sums), torch.stack(adds.xs) + torch.stack(adds.ys))


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_dataloader(python, method):
    script = """
        import sys, opmux, torch
        from dataloader import Collate, Crops, transform

        if __name__ == "__main__":
            crops, collate = Crops(32), Collate(opmux.connect())
            loader = torch.utils.data.DataLoader(
                crops, 4, num_workers=4, collate_fn=collate, multiprocessing_context=sys.argv[1]
            )
            expected = torch.stack([transform(*crops[i]) for i in range(32)])
            print(max((torch.cat(list(loader)) - expected).abs().max().item() for _ in range(2)))
    """
    assert float(python(script, method)) < 1e-3


def test_a_dataloader_may_fork_after_calls(python):
    script = """
        import opmux, torch
        from dataloader import Collate, Crops

        mux = opmux.connect()
        crops = Crops(8)
        loader = torch.utils.data.DataLoader(crops, 2, num_workers=2, collate_fn=Collate(mux))
        for _ in range(2):
            print(torch.equal(Collate(mux)([crops[i] for i in range(8)]), torch.cat(list(loader))))
    """
    assert python(script).split() == ["True", "True"]


@pytest.mark.parametrize("module", ["opmux._torch.capture", "opmux._torch.aten"])
def test_a_fork_works_while_another_thread_loads_the_capture(python, module):
    script = """
        import os, sys, threading, time
        import opmux, torch

        mux, x = opmux.connect(), torch.ones(4)
        (thread := threading.Thread(target=mux.run, args=(lambda x: x * 2, x))).start()
        while sys.argv[1] not in sys.modules:
            time.sleep(0.001)
        if (child := os.fork()) == 0:
            os._exit(int(mux.run(lambda x: x + 1, x).sum()))
        print(os.waitpid(child, 0)[1] >> 8)
        thread.join()
    """
    assert python(script, module) == "8\n"


def test_a_restart_does_not_change_what_a_seed_gives(own_daemon):
    noise = own_daemon.connect().prepare(torch.rand_like, torch.zeros(2))
    drawn = []
    for between in (noise, own_daemon.restart):
        noise(), noise(), between(), torch.manual_seed(0)
        drawn.append(noise())
    assert torch.equal(*drawn)


def test_adamw_goes_on_after_a_restart(own_daemon):
    torch.manual_seed(0)
    model = torch.nn.Sequential(*[torch.nn.Linear(16, 16) for _ in range(150)]).double()
    twin = copy.deepcopy(model)
    ours = adamw.AdamW(own_daemon.connect(), model.parameters(), lr=1e-3)
    theirs = PyTorchAdamW(list(twin.parameters()), 1e-3, foreach=True)
    for step in range(12):
        x = torch.randn(8, 16).double() * (10 if step % 2 else 0.001)
        for each, optimizer in ((model, model if step % 3 else ours), (twin, theirs.optimizer)):
            optimizer.zero_grad()
            (sum(layer(x).square().sum() for layer in each) * x.abs().max()).mul(1e-3).backward()
        ours.step()
        theirs.step()
        if step in (3, 4):
            own_daemon.restart()
    assert len(ours.state) == 300
    torch.testing.assert_close(list(model.parameters()), list(twin.parameters()))
    torch.testing.assert_close(
        [ours.state[each]["ema"] for each in model.parameters()], theirs.averages
    )


class Branches(torch.nn.Module):
    """Its head is tied to its embedding, and each step leaves out one of two layers."""

    def __init__(self):
        super().__init__()
        self.embedding, self.head = torch.nn.Embedding(5, 4), torch.nn.Linear(4, 5)
        self.head.weight = self.embedding.weight
        self.layers = torch.nn.ModuleList([torch.nn.Linear(4, 4) for _ in range(3)])

    def forward(self, step):
        return self.head(self.layers[step % 3 // 2](self.embedding(torch.arange(5)))).square().sum()

    def groups(self):
        rest = [self.embedding.weight, self.head.bias]
        return [{"params": self.layers.parameters(), "weight_decay": 0.5}, {"params": rest}]


def test_adamw_is_an_optimizer_like_pytorchs(shared, tmp_path):
    def train(model, make, clip):
        optimizer = make(model.groups())
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=12)
        for step in range(12):
            optimizer.zero_grad(set_to_none=step != 7)
            model(step).backward()
            if clip:
                torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
            optimizer.step()
            schedule.step()
            if step == 5:
                torch.save(optimizer.state_dict(), tmp_path / "state")
                schedule.optimizer = optimizer = make(model.groups())
                optimizer.load_state_dict(torch.load(tmp_path / "state"))
            if step == 8:
                model.share_memory()
        return [optimizer.state[each].get("exp_avg_sq") for each in model.parameters()]

    torch.manual_seed(0)
    model = Branches().double()
    twin = copy.deepcopy(model)
    ours = train(model, lambda groups: adamw.AdamW(shared, groups, lr=1e-3), clip=False)
    theirs = train(twin, torch.optim.AdamW, clip=True)
    assert ours[-1] is None
    torch.testing.assert_close((model.state_dict(), ours), (twin.state_dict(), theirs))


def test_adamw_takes_pytorchs_checkpoint_and_can_be_copied(shared):
    weight = torch.nn.Parameter(torch.ones(3))
    weight.grad = torch.full((3,), 0.1)
    theirs = torch.optim.AdamW([weight])
    theirs.step()
    ours = adamw.AdamW(shared, [copy.deepcopy(weight)], lr=1)
    ours.load_state_dict(copy.deepcopy(theirs.state_dict()))
    ours = copy.deepcopy(ours)
    (twin,) = ours.param_groups[0]["params"]
    twin.grad = weight.grad.clone()
    for optimizer in (ours, theirs):
        optimizer.step()
    torch.testing.assert_close(twin, weight)
    assert twin.untyped_storage().nbytes() == twin.nbytes


def test_minilm(shared, python):
    assert python(EXAMPLES / "minilm.py", "register") == "text.minilm@=1.0.0\n"
    reference = PyTorchMiniLM()
    texts = ["Hi", "A daemon runs tensor ops for other processes.", "So many words. " * 90]
    for batch in (texts[:1], texts[:2], texts, texts[1:2] * 32):
        tokens = minilm.tokenize(batch)
        theirs = reference(*map(torch.from_numpy, tokens))
        assert (torch.from_numpy(minilm.embed(shared, *tokens)) - theirs).abs().max() < 1e-4
    with concurrent.futures.ThreadPoolExecutor() as pool:
        runs = [pool.submit(python, EXAMPLES / "minilm.py", *texts[:2]) for _ in range(3)]
    assert len({run.result() for run in runs}) == 1
    # The weights once, and a packed copy of those in products, which are about half.
    assert shared.stats().devices[0].memory_used_bytes < 1.6 * 91e6
