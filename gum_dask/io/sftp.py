"""SFTP that checks host keys. A connection serves one request at a time, so each thread gets its own."""

from typing import Any

import paramiko
from fsspec.implementations.sftp import SFTPFileSystem

from gum_dask.io.known_hosts import USUAL_PORT, KnownHost


class ThreadedSftp(SFTPFileSystem):
    def _connect(self) -> None:
        """Nothing connects before it is used, so this object can travel to workers."""

    @property
    def ftp(self) -> Any:
        return _Connection(*self.storage_args, **self.storage_options).ftp  # fsspec keeps one for each thread


class _Connection(SFTPFileSystem):
    """fsspec's own reads no known_hosts, and would give the user's password to any server."""

    def __init__(self, host: str, host_key_policy: object = None, **keywords: Any) -> None:
        self._accepts_unknown = host_key_policy in ("auto_add", "warning")  # only where the user has set it
        super().__init__(host, **keywords)

    def _connect(self) -> None:
        known = KnownHost(self.host, self.ssh_kwargs.get("port") or USUAL_PORT)
        accepts_unknown = self._accepts_unknown

        class Policy(paramiko.MissingHostKeyPolicy):
            """The client is given no keys, so it asks this about every server, before it logs in."""

            def missing_host_key(self, client: Any, hostname: str, key: paramiko.PKey) -> None:
                known.check(key, accepts_unknown)

        def transport(*arguments: Any, **keywords: Any) -> paramiko.Transport:
            """A server has keys of several types, and must be asked for one that we know."""
            made = paramiko.Transport(*arguments, **keywords)
            options = made.get_security_options()
            options.key_types = sorted(options.key_types, key=lambda name: name not in known.key_types)
            return made

        self.client = paramiko.SSHClient()
        self.client.set_missing_host_key_policy(Policy())
        try:
            self.client.connect(self.host, **self.ssh_kwargs, transport_factory=transport)
            self.ftp = self.client.open_sftp()
        except BaseException:
            self.client.close()
            raise
