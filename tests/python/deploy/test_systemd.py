import os
import re
import secrets
import shlex
import subprocess

from daemon import BIN
from deployment import DEPLOY, Container, output, program, serving

UNIT = (DEPLOY / "systemd/opmux.service").read_text()
FLAGS = (DEPLOY / "systemd/opmuxd.flags").read_text()


def setting(name):
    return re.search(rf"^{name}=(.*)", UNIT, re.M)[1]


def install(flags, folder):
    """The host, and the flags of ExecStart."""
    mounts = {"/etc/opmux": folder / "etc", "/run/" + setting("RuntimeDirectory"): folder / "run"}
    host = Container(mounts | {"/usr/bin": BIN}, {})
    lines = [host.move(line) for line in flags.splitlines() if line.startswith("--")]
    (folder / "etc/opmuxd.flags").write_text("\n".join(lines))
    return host, host.move(setting("ExecStart")).split()[1:]


def wait_for_start(host, process):
    """The exit status of ExecStartPost."""
    script = host.move(shlex.split(setting("ExecStartPost"))[-1]).replace("$$", "$")
    environment = host.environment() | {"MAINPID": str(process.pid)}
    return subprocess.run(["sh", "-c", script], env=environment).returncode


def test_the_unit_is_valid_and_confined(folder):
    analyze = program("systemd-analyze")
    unit = folder / "opmux.service"
    unit.write_text(UNIT.replace("/usr/bin/", f"{BIN}/"))
    # A setting that it ignores gives only a warning.
    verified = subprocess.run([analyze, "verify", unit], capture_output=True, text=True)
    assert verified.returncode == 0 and "opmux.service" not in verified.stderr, verified.stderr
    assert "exposure" in output(analyze, "security", "--offline=true", "--threshold=20", unit)


def test_the_unit_starts_the_daemon_and_waits_for_it(folder):
    host, flags = install(FLAGS, folder)
    with serving(host, folder, *flags) as daemon:
        assert wait_for_start(host, daemon.child) == 0
        assert daemon.tcp == [] and sorted(os.listdir(folder / "run")) == [
            "grpc.sock",
            "memory.sock",
        ]
        assert daemon.stop() == 0
    assert wait_for_start(host, daemon.child) != 0
    drain = re.search(r"--drain_timeout=(\d+)s", FLAGS)[1]
    assert int(drain) < int(setting("TimeoutStopSec").removesuffix("s"))


def test_the_commented_flags_serve_with_tls_and_a_token(folder):
    host, flags = install(FLAGS.replace("\n#--", "\n--"), folder)
    (folder / "etc/token").write_text(secrets.token_hex(32))
    request = "req -x509 -newkey rsa:2048 -nodes -keyout server.key -out server.crt -subj /CN=opmux"
    names = "subjectAltName=IP:127.0.0.1"
    output(program("openssl"), *request.split(), "-addext", names, cwd=folder / "etc")
    with serving(host, folder, *flags) as daemon:
        assert wait_for_start(host, daemon.child) == 0
        environment = host.environment() | {
            "OPMUX_ADDRESS": daemon.tcp[0],
            "OPMUX_TLS_CA": str(folder / "etc/server.crt"),
            "OPMUX_TOKEN_FILE": str(folder / "etc/token"),
        }
        assert output(BIN / "opmux", "run", "add", "1,2", "3,4", env=environment) == "[4, 6]\n"
