"""`nkd info`: describe a model, as text or JSON."""

import argparse
import json

from nkd._utils.files import write_atomically
from nkd.model import BUNDLED_MODEL_PATH, load_model
from nkd.report.description import describe_model, format_model_info

BUNDLED_MODEL_NOTE = (
    "The bundled student is trained on 1999 traffic with 41 KDD features. Other networks need nkd train."
)


def run(args: argparse.Namespace) -> None:
    model = load_model(args.model or BUNDLED_MODEL_PATH)
    if args.json:
        text = json.dumps(describe_model(model), indent=2)
    else:
        text = format_model_info(model) if args.model else f"{BUNDLED_MODEL_NOTE}\n{format_model_info(model)}"
    if args.output == "-":
        print(text)
    else:
        write_atomically(args.output, text + "\n")
