"""CNTK's side of evaluator.py and compat.py: reads a job from each line of standard input, and prints its time."""

import json
import statistics
import sys
import time


def least_time(work):
    """The least CPU time of at least three runs, which together take at least 0.15 s."""
    work()
    times = []
    while len(times) < 3 or sum(times) < 0.15:
        before = time.process_time()
        work()
        times.append(time.process_time() - before)
    return min(times)


def median_time(work):
    """The median wall time of the runs of 0.3 s, after two to warm up."""
    work(), work()
    times, end = [], time.perf_counter() + 0.3
    while len(times) < 5 or time.perf_counter() < end:
        before = time.perf_counter()
        work()
        times.append(time.perf_counter() - before)
    return statistics.median(times)


def named(variables, name):
    return [each for each in variables if name in (each.name, each.uid) or each.uid == name + "_Output_0"]


def measure(job):
    import cntk as C
    import numpy as np
    import scipy.sparse

    if not job.get("as_program"):
        C.cntk_py.set_max_num_cputhreads(1)
    model, arrays = C.load_model(job["model"]), dict(np.load(job["data"]))
    for index, placeholder in enumerate(model.placeholders):
        name, array = list(arrays.items())[index]
        model = model.replace_placeholders({placeholder: C.sequence.input_variable(array.shape[2:], name=name)})
    nodes = C.logging.graph.depth_first_search(model, lambda node: isinstance(node, C.Function), depth=0)
    values = [*model.outputs, *(output for node in nodes for output in node.outputs)]
    model = C.combine([named(values, name)[0] for name in job["outputs"]])
    model = model.clone("share", {each: each for each in model.arguments})  # A v1 file may repeat uids.
    feed = {}
    for variable in model.arguments:
        array = next(array for name, array in arrays.items() if named([variable], name))
        if variable.is_sparse and len(variable.dynamic_axes) > 1:
            array = [scipy.sparse.csr_matrix(each.reshape(-1, each.shape[-1])) for each in array]
        elif variable.is_sparse:
            array = scipy.sparse.csr_matrix(array)
        elif len(variable.dynamic_axes) > 1 and min(variable.shape) > 0:
            array = array.reshape(len(array), -1, *variable.shape)
        feed[variable] = array
    if job.get("as_program"):
        return median_time(lambda: model.eval(feed))
    feed = {each: C.Value.create(each, array) for each, array in feed.items()}  # Leaves out Python's slow conversion.
    return least_time(lambda: model.eval(feed))


if __name__ == "__main__":
    for line in sys.stdin:
        try:
            answer = measure(json.loads(line))
        except Exception as error:
            answer = repr(error)[:80]
        print(json.dumps(answer), flush=True)
