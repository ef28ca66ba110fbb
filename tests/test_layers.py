"""Imports follow the layers of docs/architecture.md."""

import ast
import sys
from collections import Counter

LAYERS = """_utils nn losses table schema features model data readers preprocessing teachers training updating
monitoring export report detector cli __main__ __init__""".split()
THIRD_PARTY = {
    "table": {"pandas"},
    "schema": {"pandas"},
    "data": {"pandas"},
    "readers": {"pandas", "pyarrow", "nfstream"},
    "export": {"onnx", "onnxruntime"},
    "report": {"matplotlib", "pandas"},
    "detector": {"pandas"},
    "_utils": {"sklearn"},
    "monitoring": {"pandas"},
}


def iter_imports(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def test_packages_import_only_earlier_layers(root):
    for path in (root / "nkd").rglob("*.py"):
        layer = path.relative_to(root / "nkd").parts[0].removesuffix(".py")
        allowed = LAYERS[: LAYERS.index(layer) + 1]
        if layer not in ("readers", "monitoring", "cli", "__init__") and "readers" in allowed:  # the rest read no files
            allowed.remove("readers")
        if path.name == "training_loop.py":
            allowed.append("losses")
        for package, *rest in iter_imports(path):
            if package == "nkd":
                assert rest[0] in (*allowed, "__version__"), path
            else:
                assert package in {*sys.stdlib_module_names, "numpy", *THIRD_PARTY.get(layer, ())}, path


def test_studies_import_no_private_name_or_cli(root):
    for path in (root / "reproduce").rglob("*.py"):
        assert not [
            parts for parts in iter_imports(path) if any(part.startswith("_") and part != "_utils" for part in parts)
        ], path
        assert not [parts for parts in iter_imports(path) if parts[:2] == ["nkd", "cli"]], path


def test_class_names_are_unique(root):
    paths = [path for package in ("nkd", "reproduce") for path in (root / package).rglob("*.py")]
    nodes = [node for path in paths for node in ast.parse(path.read_bytes()).body if isinstance(node, ast.ClassDef)]
    counts = Counter(node.name.lstrip("_") for node in nodes)
    assert [name for name, count in counts.items() if count > 1] == []


def test_load_score_and_export_require_only_numpy(python, detector, tmp_path):
    detector.save(tmp_path / "custom.npz")
    code = """
import sys
sys.modules.update(pandas=None, matplotlib=None)
import nkd
nkd.load("custom.npz")
detector = nkd.load()
nkd.export.export(detector, "c-int8")
print(detector.score_record(dict.fromkeys(detector.feature_names_in_)))
"""
    assert abs(float(python("-c", code))) < 100
