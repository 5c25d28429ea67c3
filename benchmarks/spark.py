"""The whole nightly job beside Spark's ALS: `python -m benchmarks.spark`.

It needs pyspark, Java, and a native BLAS as libblas.so.3 and liblapack.so.3 on the library path.
"""

import os
from pathlib import Path
from tempfile import TemporaryDirectory

from pyspark.ml.recommendation import ALS
from pyspark.sql import SparkSession

from benchmarks.timing import describe_processor, print_header, print_row, timed
from benchmarks.training import SETTINGS, our_whole_job, write_shop_log


def main() -> None:
    """Spark's lists include the items that a user has had, and its start is not counted. Both favour it."""
    with TemporaryDirectory() as scratch:
        log = write_shop_log(Path(scratch))
        print_header("Seconds", "Read", "Train", "Lists", "All")
        print_times("gum-dask", *our_whole_job(log))
        os.environ["OPENBLAS_NUM_THREADS"] = "1"  # as Spark advises, since its tasks already fill the cores
        settings = {"spark.driver.memory": "10g", "spark.ui.enabled": "false", "spark.driver.host": "127.0.0.1"}
        spark = (
            SparkSession.builder.master("local[2]").config(map=settings | {"spark.local.dir": scratch}).getOrCreate()
        )
        spark.sparkContext.setCheckpointDir(f"{scratch}/checkpoints")
        blas = spark._jvm.dev.ludovic.netlib.blas.BLAS.getInstance().getClass().getSimpleName()
        reading, rows = timed(lambda: (rows := spark.read.parquet(str(log)).cache(), rows.count())[0])
        als = ALS(
            rank=64, maxIter=SETTINGS["iterations"], implicitPrefs=True, alpha=SETTINGS["alpha"] - 1, ratingCol="value"
        )
        training, model = timed(lambda: als.setNumBlocks(2).fit(rows))
        listing, _ = timed(lambda: model.recommendForAllUsers(10).write.parquet(f"{scratch}/theirs"))
        print_times(f"Spark {spark.version}, {blas}", reading, training, listing)


def print_times(name: str, *seconds: float) -> None:
    print_row([name, *(f"{each:.1f}" for each in (*seconds, sum(seconds)))])


if __name__ == "__main__":
    print(describe_processor())
    main()
