"""SFTP for several threads: a connection serves one request at a time, so each thread gets its own."""

from typing import Any

from fsspec.implementations.sftp import SFTPFileSystem


class ThreadedSftp(SFTPFileSystem):
    def _connect(self) -> None:
        """Nothing connects before it is used, so this object can travel to workers."""

    @property
    def ftp(self) -> Any:
        return SFTPFileSystem(*self.storage_args, **self.storage_options).ftp  # fsspec keeps one for each thread
