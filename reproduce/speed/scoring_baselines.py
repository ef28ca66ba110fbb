"""Scoring baselines: a student's encoder and weights loaded into scikit-learn and ONNX Runtime."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from nkd._utils.arrays import Array
from nkd.export import export
from nkd.export.onnx_graph import NUMERIC_TENSOR
from nkd.model import Model, Student

CHUNK_ROWS = 2048  # ONNX Runtime scores a large table faster in chunks
MIN_PROBABILITY = 1e-30  # keeps the log of the odds finite


class Scorers(NamedTuple):
    """The batch and single-record scoring functions of one library."""

    verdicts: Callable[[Any], Array]  # takes a DataFrame
    record: Callable[[dict[str, Any]], float]  # takes a dict and returns its score


def to_sklearn_network(student: Student) -> Any:
    """Return an MLPClassifier with the student's weights."""
    from sklearn.neural_network import MLPClassifier

    _, *hidden, _ = student.network.sizes
    model = MLPClassifier(tuple(hidden))
    # One call to partial_fit marks the estimator as fitted.
    model.partial_fit(np.zeros((2, student.encoder.input_count), np.float32), [0, 1], classes=[0, 1])
    model.coefs_ = [layer.weights for layer in student.layers]
    model.intercepts_ = [layer.bias for layer in student.layers]
    return model


def build_sklearn_scorers(model: Model, frame: Any) -> Scorers:
    """Return the scorers of a pipeline that is fitted to `frame` and then assigned the student's ramps."""
    from sklearn.compose import make_column_transformer
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import FunctionTransformer, MinMaxScaler, OneHotEncoder

    student = model.student
    encoder = student.encoder
    pick_columns = FunctionTransformer(lambda numeric: numeric.to_numpy(np.float32)[:, encoder.ramps.column])
    ramps = make_pipeline(pick_columns, MinMaxScaler(clip=True))
    one_hot = OneHotEncoder(
        categories=[list(entry.values) for entry in encoder.category_maps],
        handle_unknown="ignore",
        sparse_output=False,
        dtype=np.float32,
    )
    columns = make_column_transformer(
        (ramps, list(encoder.numeric_columns)), (one_hot, list(encoder.categorical_columns))
    ).fit(frame)
    scaler = columns.named_transformers_["pipeline"]["minmaxscaler"]
    scaler.scale_ = encoder.ramps.scale
    scaler.min_ = -encoder.ramps.low * encoder.ramps.scale
    pipeline = make_pipeline(columns, to_sklearn_network(student))

    def score_record(values: dict[str, Any]) -> float:
        (probabilities,) = pipeline.predict_proba(pd.DataFrame([values]))
        normal, attack = probabilities.clip(MIN_PROBABILITY)
        return float(np.log(attack / normal))

    return Scorers(pipeline.predict, score_record)


def build_onnx_scorers(model: Model, frame: Any, threads: int = 0) -> Scorers:
    """Return the scorers of the exported subgraph that takes all numeric features as one matrix, which is faster."""
    import onnx
    import onnxruntime

    numeric = list(model.student.encoder.numeric_columns)
    categorical = model.student.encoder.categorical_columns
    graph = onnx.shape_inference.infer_shapes(onnx.load_from_string(export(model, "onnx").content))
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads  # 0 is its default
    subgraph = onnx.utils.Extractor(graph).extract_model([NUMERIC_TENSOR, *categorical], ["score"])
    run = onnxruntime.InferenceSession(subgraph.SerializeToString(), options, providers=["CPUExecutionProvider"]).run

    def predict_table(table: Any) -> Array:
        matrix = table[numeric].to_numpy(np.float32)
        strings = {name: table[name].to_numpy(object) for name in categorical}
        chunks = []
        for start in range(0, len(table), CHUNK_ROWS):
            chunk = slice(start, start + CHUNK_ROWS)
            feed = {name: strings[name][chunk] for name in categorical}
            feed[NUMERIC_TENSOR] = matrix[chunk].T
            (scores,) = run(None, feed)
            chunks.append(scores)
        return np.concatenate(chunks) > 0

    def score_record(values: dict[str, Any]) -> float:
        feed = {name: np.array([values[name]], object) for name in categorical}
        feed[NUMERIC_TENSOR] = np.array([[values[name] for name in numeric]], np.float32).T
        (scores,) = run(None, feed)
        return float(scores[0])

    return Scorers(predict_table, score_record)
