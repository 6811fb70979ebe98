"""Measure one fit on a new Dask cluster. cluster.py runs this module as a process of its own.

python -m benchmarks.cluster_trial METHOD DIRECTORY FILE_COUNT

The last line of output is JSON: either the measurements, or the reason under the key "failure".
"""

import json
import logging
import os
import resource
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path
from time import perf_counter

import numpy as np
import pandas as pd
import psutil

# Every Dask worker imports this module. Each library is imported where it is used, so that no fit's memory
# includes another library.

ROWS_PER_FILE = 500_000
TEST_SEED = 10**6  # Training file N uses the seed N.
MAX_DEPTH = 8
HOST = "127.0.0.1"
WORKER_COUNT = 2
WORKER_MEMORY_LIMIT = "1.5GB"
# Dask only samples a worker's memory, so the operating system enforces this limit on each process too.
HARD_MEMORY_LIMIT_BYTES = 4 * 10**9
FIT_TIMEOUT_SECONDS = 120  # A cluster that is out of memory may never finish.
MEMORY_SAMPLING_INTERVAL_SECONDS = 0.05


def generate_partition(seed, row_count=ROWS_PER_FILE):
    """Return 30 float32 features and a label that is about 3% positive.

    Twenty features are normal (two of them with missing values), six are skewed and four are counts.
    """
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((30, row_count), np.float32)
    logit = x[0] * x[1] + np.abs(x[2]) + x[3] * (x[4] > 0) + x[20] + 0.5 * x[26] + 0.3 * x[5:10].sum(axis=0)
    x[20:26] = np.exp(1.5 * x[20:26])
    x[26:] = np.floor(np.exp(x[26:]))
    x[3:5][rng.random((2, row_count)) < 0.05] = np.nan
    label = (logit + rng.logistic(size=row_count) > 6).astype(np.int8)
    return pd.DataFrame(x.T).add_prefix("x").assign(label=label)


# Each of these fits one tree, and returns a function that scores a pandas frame.


def fit_classifier(client, X, y):
    from glasstree import CARTClassifier

    classifier = CARTClassifier(max_depth=MAX_DEPTH).fit(X, y)
    return lambda X_test: classifier.predict_proba(X_test)[:, 1]


def fit_regressor(client, X, y):
    from glasstree import CARTRegressor

    return CARTRegressor(max_depth=MAX_DEPTH).fit(X, y).predict


def fit_in_memory(client, X, y):
    """Read the whole table on the client, and grow the exact tree."""
    return fit_classifier(client, X.compute(scheduler="threads"), y.compute(scheduler="threads"))


def fit_lightgbm(client, X, y):
    """With squared error on 0/1 labels, one boosting round at learning rate 1 grows the Gini tree."""
    from lightgbm import DaskLGBMRegressor

    regressor = DaskLGBMRegressor(
        client=client,
        n_estimators=1,
        learning_rate=1,
        max_depth=MAX_DEPTH,
        num_leaves=2**MAX_DEPTH,
        min_child_samples=1,
        verbose=-1,
    )
    return regressor.fit(X, y).to_local().predict


def fit_xgboost(client, X, y):
    """Grow the Gini tree as ``fit_lightgbm`` does."""
    from xgboost import collective, dask

    parameters = {
        "max_depth": MAX_DEPTH,
        "learning_rate": 1,
        "reg_lambda": 0,
        "tree_method": "hist",
        "max_cached_hist_node": 2**MAX_DEPTH,
    }
    matrix = dask.DaskQuantileDMatrix(client, X, y)
    config = collective.Config(tracker_host_ip=HOST)
    result = dask.train(client, parameters, matrix, num_boost_round=1, coll_cfg=config)
    return result["booster"].inplace_predict


FIT_METHODS = {
    "glasstree": fit_classifier,
    "regression": fit_regressor,
    "in memory": fit_in_memory,
    "LightGBM": fit_lightgbm,
    "XGBoost": fit_xgboost,
}


def start_cluster(directory):
    import dask
    from distributed import Client, LocalCluster

    # LightGBM and XGBoost fail if Dask merges the partitions of y.
    dask.config.set({"optimization.tune.active": False})
    cluster = LocalCluster(
        n_workers=WORKER_COUNT,
        threads_per_worker=1,
        memory_limit=WORKER_MEMORY_LIMIT,
        host=HOST,
        dashboard_address=None,
        silence_logs=logging.CRITICAL,
        local_directory=str(directory / "spilled"),  # A killed worker does not delete its files.
    )
    return Client(cluster)


def count_sent_bytes():
    """Count the whole machine's traffic, because LightGBM and XGBoost do not send through Dask."""
    return psutil.net_io_counters().bytes_sent


def measure_fit(method, directory, file_count):
    """Warm a new cluster with a small fit, then fit ``file_count`` files while sampling memory."""
    import dask.dataframe as dd
    from sklearn.metrics import average_precision_score

    if method != "in memory":  # That fit uses no worker, and reserves address space that it never touches.
        resource.setrlimit(resource.RLIMIT_DATA, (HARD_MEMORY_LIMIT_BYTES, HARD_MEMORY_LIMIT_BYTES))
    client = start_cluster(directory)

    def fit_parquet(paths):
        frame = dd.read_parquet(paths)
        return FIT_METHODS[method](client, frame.drop(columns="label"), frame.label), perf_counter()

    fit_parquet(directory / "warm_up")
    processes = [psutil.Process(pid) for pid in (os.getpid(), *client.run(os.getpid).values())]
    paths = [directory / f"{index}.parquet" for index in range(file_count)]
    peak_bytes = np.zeros(len(processes))
    initial_sent_bytes = count_sent_bytes()
    start_time = perf_counter()
    future = ThreadPoolExecutor().submit(fit_parquet, paths)
    while wait([future], MEMORY_SAMPLING_INTERVAL_SECONDS).not_done:
        try:
            peak_bytes = np.maximum(peak_bytes, [process.memory_info().rss for process in processes])
        except psutil.NoSuchProcess:
            return {"failure": "a worker died"}
        if perf_counter() - start_time > FIT_TIMEOUT_SECONDS:
            return {"failure": f"timed out after {FIT_TIMEOUT_SECONDS} s"}
    predict, end_time = future.result()
    sent_bytes = count_sent_bytes() - initial_sent_bytes

    X_test = generate_partition(TEST_SEED)
    y_test = X_test.pop("label")
    return {
        "seconds": end_time - start_time,
        "worker_bytes": peak_bytes[1:].max(),
        "client_bytes": peak_bytes[0],
        "sent_bytes": sent_bytes,
        "average_precision": average_precision_score(y_test, predict(X_test)),
    }


def main():
    method, directory, file_count = sys.argv[1:]
    try:
        print(json.dumps(measure_fit(method, Path(directory), int(file_count))), flush=True)
    finally:
        for child in psutil.Process().children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                child.kill()
    os._exit(0)  # A normal exit would wait for the thread of a stalled fit.


if __name__ == "__main__":
    main()
