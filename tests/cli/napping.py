"""The command's frame around a job that only waits, so that tests can stop it at a known point."""

import ctypes
import signal
import time

import dask

from gum_dask.cli.frame import with_common_flags
from gum_dask.cli.main import app, main
from gum_dask.io.publish import publish


@app.command("nap")
@with_common_flags
def nap(out: str, as_json: bool, seconds: float = 0, compiled: bool = False):
    with publish(out, job={}) as folder:
        folder.write_text("slept.txt", str(seconds))
        print("napping", flush=True)
        if compiled:  # as in a long call of compiled code, the main thread runs no signal handler
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
            ctypes.CDLL(None).sleep(int(seconds))
        dask.compute(*[dask.delayed(time.sleep)(seconds) for _ in range(3)])


if __name__ == "__main__":
    main()
