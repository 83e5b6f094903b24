"""Certificates and a token for tests."""

import subprocess
from pathlib import Path

TOKEN = "a-token-for-tests"


def make_keys(folder: Path) -> Path:
    """The authority `ca` signs `server` and `client`, and `other` signs `stranger`."""
    signers = {"ca": "", "other": "", "server": "ca", "client": "ca", "stranger": "other"}
    for name, signer in signers.items():
        command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1"
        command += f" -keyout {name}.key -out {name}.pem -subj /CN={name}"
        command += " -addext keyUsage=digitalSignature,keyCertSign"  # Python 3.13 insists.
        if signer:
            command += f" -CA {signer}.pem -CAkey {signer}.key -addext subjectAltName=IP:127.0.0.1"
        subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    (folder / "token").write_text(f"\ufeff{TOKEN}\r\n")
    return folder
