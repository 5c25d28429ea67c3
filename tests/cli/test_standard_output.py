import json
import subprocess
import sys


def test_what_a_compiled_library_prints_stays_out_of_the_json():
    code = (
        "import ctypes, gum_dask as gd; from gum_dask.cli.main import main; summarize = gd.summarize\n"
        "gd.summarize = lambda *a, **k: ctypes.CDLL(None).puts(b'HiGHS says') and summarize(*a, **k); main()"
    )
    command = [sys.executable, "-c", code, "summarize", "examples/ratings.csv", "-k", "1", "--json"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert json.loads(done.stdout)["n_groups"] == 1 and "HiGHS says" in done.stderr
