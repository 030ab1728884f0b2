"""Small models of ai.onnx.ml, by hand and as exporters write them, with ONNX Runtime's outputs."""

import shutil

import numpy as np
from onnx import numpy_helper
from onnxmltools import convert_xgboost
from onnxmltools.convert.common.data_types import FloatTensorType
from skl2onnx import to_onnx
from sklearn.datasets import load_iris
from sklearn.ensemble import AdaBoostClassifier, RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from xgboost import XGBClassifier

from common import HERE
from onnx_domains import Nodes, outputs_of, random, real, save

ROOT = HERE / "onnx_ml"
F, L = np.float32, np.int64
TRANSFORMS = "NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"
MODES = [f"BRANCH_{mode}" for mode in ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ")]


def nodes(version=3):
    return Nodes("ai.onnx.ml", version)


def floats(count):
    return real(count).tolist()


def few_values(rows):
    """Rows that often hit a threshold or a category exactly."""
    return random.choice(F([-np.inf, -1, -0.0, 0, 0.5, 1, 2, np.inf, np.nan]), (rows, 3))


def preprocessing():
    n = nodes(4)
    n.add("Scaler", "x", offset=floats(3), scale=floats(3))
    n.add("Scaler", "whole", offset=[0.5], scale=[2.0])
    for norm in ("MAX", "L1", "L2"):
        n.add("Normalizer", "x", norm=norm)
    n.add("Imputer", "few", imputed_value_floats=floats(3), replaced_value_float=np.nan)
    n.add("Imputer", "whole", gives=(L,), imputed_value_int64s=[9], replaced_value_int64=2)
    n.add("Binarizer", "x", threshold=0.25)
    n.add("ArrayFeatureExtractor", "x", L([2, 0])).add("ArrayFeatureExtractor", real(5), "whole")
    n.add("FeatureVectorizer", "x", "x", inputdimensions=[2, 5])
    n.add("OneHotEncoder", "whole", cats_int64s=[4, 0, 2])
    n.add("OneHotEncoder", "few", cats_int64s=[-1, 0, 2])
    n.add("OneHotEncoder", "whole", cats_int64s=[4, 3, 2, 1, 0], zeros=0)
    n.add(
        "LabelEncoder", "whole", keys_int64s=[3, 1, 2], values_floats=floats(3), default_float=7.0
    )
    n.add("LabelEncoder", "few", gives=(L,), keys_floats=[2, np.nan, 0.5], values_int64s=[4, 5, 6])

    def run(rows):
        x = real(rows, 3) * (np.arange(rows)[:, None] > 0)
        return {"x": F(x), "few": few_values(rows), "whole": random.integers(0, 5, (rows, 3))}

    n.save(ROOT / "preprocessing", [run(9), run(1)])


def linear():
    n = nodes()
    for transform in TRANSFORMS:
        weights = {"coefficients": floats(6) + [0.0] * 3, "intercepts": floats(2) + [0.0]}
        weights["post_transform"] = transform
        n.add("LinearClassifier", "x", gives=(L, F), classlabels_ints=[7, 3, 5], **weights)
        n.add("LinearRegressor", "x", targets=3, **weights)
    one = {"coefficients": floats(3), "intercepts": [0.1]}
    for transform in ("NONE", "LOGISTIC"):
        n.add(
            "LinearClassifier",
            "x",
            gives=(L, F),
            classlabels_ints=[7, 3],
            post_transform=transform,
            **one,
        )
    n.add("LinearRegressor", "x", coefficients=[0.1] * 3, intercepts=[0.3], post_transform="PROBIT")
    n.save(ROOT / "linear", [{"x": np.tanh(real(rows, 3))} for rows in (9, 1)])


def support_vectors():
    n = nodes()
    for kind, counts in (
        ("RBF", [2, 1, 2]),
        ("POLY", [2, 3]),
        ("SIGMOID", [1, 1, 2, 1]),
        ("LINEAR", [4, 1]),
    ):
        kernel = {
            "kernel_type": kind,
            "kernel_params": [0.5, 0.25, 3.0],
            "support_vectors": floats(15),
        }
        classes = len(counts)
        pairs = classes * (classes - 1) // 2
        given = {"classlabels_ints": range(9, 9 - classes, -1), "vectors_per_class": counts}
        given |= {"coefficients": floats(5 * (classes - 1)), "rho": floats(pairs), **kernel}
        n.add("SVMClassifier", "x", gives=(L, F), **given)
        n.add(
            "SVMClassifier", "x", gives=(L, F), prob_a=floats(pairs), prob_b=floats(pairs), **given
        )
        given = {"coefficients": floats(5), "rho": [0.1], "one_class": int(kind == "POLY")}
        n.add("SVMRegressor", "x", n_supports=5, **given, **kernel)
    n.add(
        "SVMRegressor",
        "x",
        n_supports=0,
        coefficients=floats(3),
        rho=[0.5],
        kernel_params=[0.0] * 3,
    )
    n.save(ROOT / "support_vectors", [{"x": real(rows, 3)} for rows in (9, 1)])


def random_trees(prefix, targets, weigh=lambda: real().item(), count=3):
    """The attributes of trees of three branches, whose leaves vote for all of `targets`."""
    rows, votes = [], []
    for tree in range(count):
        for node, children in enumerate([(1, 4), (2, 3), (), (), (5, 6), (), ()]):
            mode = random.choice(MODES) if children else "LEAF"
            test = (
                int(random.integers(3)),
                mode,
                random.choice([0, 0.5, 1]),
                int(random.integers(2)),
            )
            rows.append((tree, node, *test, *(children or (0, 0))))
            votes += [] if children else [(tree, node, target, weigh()) for target in targets]
    names = (
        "treeids nodeids featureids modes values missing_value_tracks_true truenodeids falsenodeids"
    )
    columns = {f"nodes_{name}": list(column) for name, column in zip(names.split(), zip(*rows))}
    names = "treeids", "nodeids", "ids", "weights"
    return columns | {f"{prefix}_{name}": list(column) for name, column in zip(names, zip(*votes))}


def tree_runs(dtype=F):
    return [{"x": few_values(rows).astype(dtype)} for rows in (43, 1)]


def classifier_trees():
    n = nodes()

    def add(labels, trees, **attributes):
        op = "TreeEnsembleClassifier"
        n.add(op, "x", gives=(L, F), classlabels_int64s=labels, **trees, **attributes)

    add([7, 3], random_trees("class", [0], lambda: random.random() / 3))
    add([7, 3], random_trees("class", [0]), base_values=[0.2])
    add([7, 3], random_trees("class", [0]), base_values=[0.2], post_transform="LOGISTIC")
    add([7, 3], random_trees("class", [1]))
    add([7, 3, 5], random_trees("class", range(3)), base_values=floats(3), post_transform="SOFTMAX")
    n.save(ROOT / "classifier_trees", tree_runs())


def regressor_trees():
    n = nodes()
    for aggregate in ("SUM", "AVERAGE", "MIN", "MAX"):
        given = {"n_targets": 3, "base_values": [0.5, 0.0, -2.0], "aggregate_function": aggregate}
        n.add("TreeEnsembleRegressor", "x", **random_trees("target", [2, 0]), **given)
    n.save(ROOT / "regressor_trees", tree_runs())


def positional(**changes):
    """Two trees that share a node, in the form of opset 5."""
    array = numpy_helper.from_array
    return {
        "n_targets": 2,
        "tree_roots": [0, 3],
        "nodes_featureids": [0, 1, 2, 1],
        "nodes_modes": array(np.uint8([0, 6, 6, 3])),
        "nodes_splits": array(np.float64([0.5, 0, 0, -1])),
        "membership_values": array(np.float64([2, 0, 5, np.nan, 1, np.nan])),
        "nodes_missing_value_tracks_true": [1, 0, 1, 0],
        "nodes_truenodeids": [1, 0, 2, 2],
        "nodes_trueleafs": [0, 1, 1, 0],
        "nodes_falsenodeids": [2, 1, 3, 4],
        "nodes_falseleafs": [0, 1, 1, 1],
        "leaf_targetids": [0, 1, 0, 1, 0],
        "leaf_weights": array(np.float64([1, 2, 4, 8, 16]) / 7),
    } | changes


def positional_trees():
    n = nodes(5).add("TreeEnsemble", "x", gives=(np.float64,), **positional())
    n.add(
        "TreeEnsemble",
        "x",
        gives=(np.float64,),
        **positional(aggregate_function=0, post_transform=3),
    )
    n.save(ROOT / "positional_trees", tree_runs(np.float64))


def exports():
    """The exporters' defaults: probabilities in a ZipMap, and labels as they were given."""
    iris = load_iris()
    x, names = F(iris.data), iris.target_names[iris.target]
    runs = [{"X": x[1::7]}, {"X": x[:1]}]
    for name, classifier, y in (
        ("forest", RandomForestClassifier(9, max_depth=3, random_state=0), names),
        ("ada_boost", AdaBoostClassifier(n_estimators=2, random_state=0), names),
        (
            "svc",
            make_pipeline(StandardScaler(), SVC(probability=True, random_state=0)),
            2 * iris.target,
        ),
    ):
        model = to_onnx(classifier.fit(x[::2], y[::2]), x[:1], target_opset=17)

        def expected(inputs, model=model, y=y):
            labels, maps = outputs_of(model, inputs).values()
            classes = np.unique(y).tolist()
            return {
                "output_label": L([classes.index(a) for a in labels] if y is names else labels),
                "output_probability": F([[row[a] for a in classes] for row in maps]),
            }

        save(ROOT / name, model, runs, expected)
    x[::5, 2] = np.nan
    boosted = XGBClassifier(n_estimators=11, max_depth=3).fit(x[::2], iris.target[::2] == 1)
    model = convert_xgboost(boosted, initial_types=[("X", FloatTensorType([None, 4]))])
    save(ROOT / "xgboost", model, runs)


def refusals():
    def refuse(name, n):
        n.refuse(ROOT, name, x=real(1, 3))

    def change(name, attribute, position, value):
        trees = random_trees("target", [0])
        trees[attribute][position : position + 1] = value
        refuse(name, nodes().add("TreeEnsembleRegressor", "x", n_targets=1, **trees))

    change("cycle", "nodes_truenodeids", 4, [0])
    change("child", "nodes_falsenodeids", 7, [9])
    change("twins", "nodes_nodeids", 3, [2])
    change("feature", "nodes_featureids", 0, [3])
    change("target", "target_ids", 2, [1])
    change("mode", "nodes_modes", 0, ["BRANCH"])
    change("column", "nodes_values", 0, [])
    refuse("leaf", nodes(5).add("TreeEnsemble", "x", **positional(nodes_truenodeids=[1, 5, 2, 2])))
    refuse("coefficients", nodes().add("LinearRegressor", "x", targets=2, coefficients=floats(5)))
    given = {"classlabels_strings": ["4", "2"], "coefficients": floats(6), "intercepts": floats(2)}
    n = nodes().add("LinearClassifier", "x", gives=(object, F), **given)
    refuse("label_as_number", n.add("Cast", "LinearClassifier0_y0", domain="", to=1))


if __name__ == "__main__":
    shutil.rmtree(ROOT, ignore_errors=True)
    for make in (preprocessing, linear, support_vectors, exports, refusals):
        make()
    for make in (classifier_trees, regressor_trees, positional_trees):
        make()
