"""Reads the files under deploy/, and runs what they describe as processes on loopback."""

import contextlib
import dataclasses
import json
import re
import shlex
import shutil
import subprocess

import pytest
from daemon import BIN, ROOT, clean_environment, fetch, until

yaml = pytest.importorskip("yaml")

DEPLOY = ROOT / "deploy"


def program(name):
    return shutil.which(name) or pytest.skip(f"{name} is not on PATH")


def output(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def compose(*overrides):
    """The services, as Compose understands them."""
    files = [f"--file={DEPLOY / name}" for name in ("compose.yaml", *overrides)]
    text = output(program("docker-compose"), *files, "config", "--format=json")
    return json.loads(text.replace("$$", "$"))["services"]


def kustomize(folder):
    """The objects, by kind."""
    text = output(program("kubectl"), "kustomize", DEPLOY / "kubernetes" / folder)
    return {each["kind"]: each for each in yaml.safe_load_all(text)}


def pod_of(workload):
    return workload["spec"]["template"]["spec"]


def image_instruction(name):
    """The first one in the daemon's Dockerfile, which is that of the stage `runtime`."""
    text = (DEPLOY / "Dockerfile").read_text().replace("\\\n", " ")
    return re.search(rf"^{name} (.*)", text, re.M)[1]


def image_variables():
    return dict(word.split("=", 1) for word in shlex.split(image_instruction("ENV")))


@dataclasses.dataclass
class Container:
    """A container's settings, with its volumes in temporary folders and its ports on loopback."""

    mounts: dict
    variables: dict

    @classmethod
    def of_service(cls, service, folder, inherited=()):
        named = [each for each in service["volumes"] if each["type"] == "volume"]
        mounts = {each["target"]: folder / each["source"] for each in named}
        return cls(mounts, dict(inherited) | service.get("environment", {}))

    @classmethod
    def of_pod(cls, pod, folder, inherited=()):
        """Pods share a folder where they name the same hostPath."""
        (container,) = pod["containers"]
        sources = {
            each["name"]: each.get("hostPath", {}).get("path", each["name"]).lstrip("/")
            for each in pod["volumes"]
        }
        mounts = {m["mountPath"]: folder / sources[m["name"]] for m in container["volumeMounts"]}
        given = {each["name"]: each["value"] for each in container["env"] if "value" in each}
        return cls(mounts, dict(inherited) | given)

    def __post_init__(self):
        for folder in self.mounts.values():
            folder.mkdir(parents=True, exist_ok=True)

    def move(self, text):
        def path(found):
            for target, folder in self.mounts.items():
                if found[0].startswith(target + "/"):
                    return f"{folder}{found[0].removeprefix(target)}"
            assert found[0].startswith("/dev/"), f"no volume holds {found[0]}"
            return found[0]

        text = re.sub(r"\d+\.\d+\.\d+\.\d+:\d+", "127.0.0.1:0", text)
        return re.sub(r"(/[\w.-]+)+", path, text)

    def environment(self):
        moved = {name: self.move(value) for name, value in self.variables.items()}
        return clean_environment() | {"PYTHONPATH": str(ROOT / "client/python")} | moved

    def run(self, name, *arguments):
        """One of opmux's programs."""
        command = [BIN / name, *map(self.move, arguments)]
        return subprocess.run(command, env=self.environment(), capture_output=True, text=True)


def make_secrets(services, folder):
    container = Container.of_service(services["secrets"], folder)
    output(*map(container.move, services["secrets"]["entrypoint"]))


class Process:
    def __init__(self, child, log):
        self.child, self.log = child, log

    def logged(self, pattern):
        """Waits for it, and gives its group."""

        def search():
            assert self.child.poll() is None, self.log.read_text()
            return re.search(pattern + r".*\n", self.log.read_text())

        return until(search)[1]

    def stop(self):
        self.child.terminate()
        return self.child.wait()


@contextlib.contextmanager
def running(command, log, environment=None):
    with open(log, "w") as file:
        child = subprocess.Popen(
            ["setpriv", "--pdeathsig=KILL", *command], stdout=file, stderr=file, env=environment
        )
    try:
        yield Process(child, log)
    finally:
        child.kill()
        child.wait()


@contextlib.contextmanager
def serving(container, folder, *flags):
    """The daemon, with its `metrics` URL and its `tcp` addresses."""
    command = [BIN / "opmuxd", "--devices=cpu", *flags]
    with running(command, folder / "opmuxd.log", container.environment()) as daemon:
        listeners = daemon.logged(r'listening on ([^\s"]+)').split(",")
        daemon.tcp = [each for each in listeners if not each.startswith("unix:")]
        daemon.metrics = daemon.logged(r'metrics on ([^\s"]+)')
        yield daemon


def metric(daemon, series):
    return float(re.search(rf"^{re.escape(series)} (.*)", fetch(daemon.metrics), re.M)[1])
