"""Code generation: export a student as C, Python or ONNX that scores a raw record with no dependency on nkd."""

from nkd.export.formats import FORMATS, Export, export
from nkd.export.quantise import QuantisedStudent, quantise
from nkd.export.run import run_export

__all__ = ["FORMATS", "Export", "QuantisedStudent", "export", "quantise", "run_export"]
