"""Which keys ssh trusts for a host, by the files known_hosts.

Paramiko's own reader stops at a line with a marker, knows no wildcards, and keeps one key of each type.
"""

import base64
import hmac
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from paramiko import PKey, SSHConfig, SSHException

from gum_dask.errors import InputError

USUAL_PORT = 22
CONFIG_FILES = ("/etc/ssh/ssh_config", "~/.ssh/config")  # the later one wins
_KEY_FILES = {
    "userknownhostsfile": "~/.ssh/known_hosts ~/.ssh/known_hosts2",
    "globalknownhostsfile": "/etc/ssh/ssh_known_hosts /etc/ssh/ssh_known_hosts2",
}


@dataclass(frozen=True)
class HostKeyLine:
    place: str  # the file and the line, for messages
    marker: str  # such as @revoked, or empty
    hosts: str
    key_type: str
    key: str  # in base64

    def covers(self, name: str) -> bool:
        if self.hosts.startswith("|1|"):
            with suppress(ValueError):  # ssh passes over a damaged line too
                salt, digest = map(base64.b64decode, self.hosts[3:].split("|"))
                return hmac.digest(salt, name.encode(), "sha1") == digest
            return False
        matching = [each for each in self.hosts.lower().split(",") if _matches(each.removeprefix("!"), name)]
        return bool(matching) and not any(each.startswith("!") for each in matching)


class KnownHost:
    """What this machine knows of one server."""

    def __init__(self, host: str, port: int) -> None:
        settings = _KEY_FILES | _ssh_settings(host)
        self._host, self._port = host, port
        bare = settings.get("hostkeyalias", host).lower()
        self._name = bare if port == USUAL_PORT or "hostkeyalias" in settings else f"[{bare}]:{port}"
        files = [quoted or plain for key in _KEY_FILES for quoted, plain in re.findall(r'"(.*?)"|(\S+)', settings[key])]
        entries = [entry for file in files for entry in _entries(Path(file).expanduser())]
        self._own = [each for each in entries if not each.marker and each.covers(self._name)]
        # ssh also accepts a key that is listed without the port, if none is listed with it.
        self._trusted = self._own or [each for each in entries if not each.marker and each.covers(bare)]
        self._revoked = [
            each for each in entries if each.marker == "@revoked" and (each.covers(self._name) or each.covers(bare))
        ]

    @property
    def key_types(self) -> set[str]:
        """As the protocol names them. An RSA key has a name for each hash."""
        types = {each.key_type for each in self._trusted}
        return types | ({"rsa-sha2-512", "rsa-sha2-256"} if "ssh-rsa" in types else set())

    def check(self, key: PKey, accepts_unknown: bool = False) -> None:
        """The messages end without a full stop, since they become part of another."""
        offered, shown = key.get_base64(), f"{key.get_name()} {key.fingerprint}"
        if revoked := [each for each in self._revoked if each.key == offered]:
            raise InputError(f"The host key of {self._name} ({shown}) is revoked in {revoked[0].place}")
        if any(each.key == offered for each in self._trusted):
            return
        port = "" if self._port == USUAL_PORT else f"-p {self._port} "
        fix = f"confirm that fingerprint with the server's owner, and add the key by running `ssh {port}{self._host}`"
        if self._own:
            raise InputError(
                f"The host key of {self._name} has changed: it is now {shown}, and not the one in "
                f"{self._own[0].place}. Another machine may be posing as it. If the change is real, remove the old "
                f"key with `ssh-keygen -R '{self._name}'`, {fix}"
            )
        if not accepts_unknown:
            raise InputError(
                f"The host key of {self._name} ({shown}) is not in known_hosts. To trust it, {fix} once. "
                "Each worker's machine needs it too"
            )


def _ssh_settings(host: str) -> dict[str, str]:
    settings: dict[str, str] = {}
    for file in CONFIG_FILES:
        with suppress(OSError, ValueError, ImportError, SSHException):  # the usual files then apply
            settings |= SSHConfig.from_path(Path(file).expanduser()).lookup(host)
    return settings


def _entries(file: Path) -> Iterator[HostKeyLine]:
    try:
        lines = file.read_text(encoding="utf-8", errors="replace").split("\n")
    except OSError:
        return
    for number, line in enumerate(lines, 1):
        words = line.split()
        marker = words.pop(0) if words and words[0].startswith("@") else ""
        if len(words) >= 3 and not words[0].startswith("#"):
            yield HostKeyLine(f"{file}, line {number}", marker, *words[:3])


def _matches(pattern: str, name: str) -> bool:
    """Only * and ? are special. Brackets belong to the name, as in [host]:2222."""
    return bool(re.fullmatch(re.escape(pattern).replace(r"\*", ".*").replace(r"\?", "."), name))
