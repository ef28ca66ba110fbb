import pandas as pd

from nkd.data import generate

PREDICT_SCRIPT = """
import sys
from nkd.cli import main
print(main(["predict", sys.argv[1], "-o", sys.argv[1] + ".out"]), "pyarrow" in sys.modules)
"""


def test_predict_imports_pyarrow_only_for_parquet(python, tmp_path):
    table = generate(100).assign(start=pd.Timestamp("2031-04-03", tz="UTC"))
    table.to_csv(tmp_path / "flows.csv", index=False)
    table.to_parquet(tmp_path / "flows.parquet")
    assert python("-c", PREDICT_SCRIPT, "flows.csv") == "0 False\n"
    assert python("-c", PREDICT_SCRIPT, "flows.parquet") == "0 True\n"
    assert (tmp_path / "flows.parquet.out").read_text() == (tmp_path / "flows.csv.out").read_text()
