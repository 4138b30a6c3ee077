"""The onnx package's backend tests as boardrig's models.

`write OUT` saves each test with tensors at both ends that ONNX Runtime runs, with what it gives and with recipes.
`compare CASES RUN_JSON PROJECT` holds the outputs that boardrig got against those.
"""

import contextlib
import json
import sys
import warnings
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper
from onnx.backend.test.case import model, node


def write(out):
    warnings.simplefilter("ignore")
    onnxruntime.set_default_logger_severity(4)
    recipes, names = [], []
    for case in [*node.collect_testcases(), *model.collect_testcases()]:
        if case.model is None or not case.data_sets:
            continue
        graph = case.model.graph
        if not all(one.type.HasField("tensor_type") for one in [*graph.input, *graph.output]):
            continue
        given = [numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x for x in case.data_sets[0][0]]
        feed = {one.name: np.asarray(x) for one, x in zip(graph.input, given, strict=False)}
        results = None
        # ONNX Runtime's errors have no common class.
        with contextlib.suppress(Exception):
            results = onnxruntime.InferenceSession(case.model.SerializeToString()).run(None, feed)
        if results is None:
            continue
        name = f"case-{len(names)}"
        names.append(name)
        (out / name).mkdir()
        (out / name / "name").write_text(case.name)
        onnx.save(case.model, out / name / "model.onnx")
        recipe = {"kind": "model", "name": name, "onnx": f"./files/cases/{name}/model.onnx"}
        if all(result.dtype.kind in "biuf" for result in results):
            np.savez(out / name / "results.npz", *results)
        if feed:
            with (out / name / "inputs.npz").open("wb") as file:
                np.savez(file, **{key: array[None] for key, array in feed.items()})
            samples = f"./files/cases/{name}/inputs.npz"
            recipes.append({"kind": "dataset", "name": name, "format": "npz", "samples": samples})
            recipe["accuracy"] = {"dataset": name}
        recipes.append(recipe)
    benchmark = {"kind": "benchmark", "name": "conformance", "backends": ["onnxruntime"], "simulate": True}
    recipes.append(benchmark | {"models": names})
    (out / "recipes.yaml").write_text("\n---\n".join(map(json.dumps, recipes)))


def compare(cases, run, project):
    tasks = {}
    for task in json.loads(run.read_text())["tasks"]:
        axes = task["id"].replace("]", ",")
        if task["id"].startswith("benchmark/"):
            tasks[axes.split("model=")[1].split(",")[0], "cell"] = task
        elif task["id"].startswith("model/") and ("stage=simulate" in axes or task["status"] == "failed"):
            tasks.setdefault((task["id"].split("/")[1].split("[")[0], task["status"] == "failed"), task)
    folders = sorted(cases.glob("case-*"))
    same = different = 0
    for folder in folders:
        cell, title = tasks[folder.name, "cell"], (folder / "name").read_text()
        if cell["status"] != "measured" or cell.get("unmet"):
            print(f"{title}: {tasks.get((folder.name, True), cell).get('error') or cell['unmet']}")
            continue
        outputs = tasks[folder.name, False]["outputs"]
        # A model without inputs has no dataset, and is run once for each of the eight random samples.
        runs = 1 if (folder / "inputs.npz").exists() else 8
        is_same = True
        with np.load(folder / "results.npz") as results, np.errstate(over="ignore"):
            for index in range(len(results)):
                got = np.fromfile(project / outputs[f"output{index}.f32"]["path"], "<f4")
                expected = np.tile(results[f"arr_{index}"].astype("<f4").ravel(), runs)
                is_same &= np.array_equal(got, expected, equal_nan=True)
        if not is_same:
            print(f"{title}: passed with other outputs")
        same += is_same
        different += not is_same
    print(f"{same} the same and {different} different of {len(folders)}")


if __name__ == "__main__":
    {"write": write, "compare": compare}[sys.argv[1]](*map(Path, sys.argv[2:]))
