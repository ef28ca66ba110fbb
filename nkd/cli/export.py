"""`nkd export`: write a model as C, Python or ONNX, and report its memory footprint."""

import argparse

from nkd.cli.output import describe_output, print_status
from nkd.export.c_tracker import DEFAULT_TABLE_SIZE, FLOW_BYTES, TABLE_BYTES, TRACKER_STACK_BYTES
from nkd.export.formats import Export, build_export
from nkd.model import BUNDLED_MODEL_PATH, load_model


def run(args: argparse.Namespace) -> None:
    model = load_model(args.model or BUNDLED_MODEL_PATH)
    exported = build_export(args.output, model, args.format, args.name, args.packets)
    output_names = describe_output(args.output) + (f" and {exported.header.name}" if exported.header else "")
    lines = [f"wrote {output_names}: {_describe_memory(exported)}"]
    if args.packets:
        lines.append(
            f"on a 32-bit device the tracker adds {TABLE_BYTES + DEFAULT_TABLE_SIZE * FLOW_BYTES:,} bytes of RAM and "
            f"about {TRACKER_STACK_BYTES} of stack; it holds {DEFAULT_TABLE_SIZE} flows of {FLOW_BYTES} bytes each, "
            f"unless you define {args.name.upper()}_FLOWS"
        )
    if args.files:
        from nkd.cli import export_check  # pandas is needed only to read data

        compare = export_check.compare_on_captures if args.packets else export_check.compare_on_records
        lines += compare(exported, model, args)
    exported.write(args.output)
    print_status("\n".join(lines), args.output)


def _describe_memory(exported: Export) -> str:
    """Return the size of the weights, and the RAM that scoring needs."""
    weights = f"about {exported.weight_bytes:,} bytes of weights and tables"
    if exported.ram_bytes is None:
        return f"{weights} in a file of {len(exported.content):,}; the RAM for scoring depends on the ONNX runtime"
    if exported.format == "python":
        return f"{weights}; to import it and score, give MicroPython a heap of {exported.ram_bytes:,} bytes"
    return f"{weights}, besides the code; scoring needs about {exported.ram_bytes:,} bytes of RAM with the record"
