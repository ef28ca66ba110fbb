"""The command line of a study. Results go to one JSON file, from which alone the tables and plots are built."""

import argparse
import json
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nkd._utils.command import CommandParser, get_flag_names, run_with_error_handling, translate_argument_names
from nkd._utils.errors import InputError, validate_integer
from nkd._utils.files import write_atomically
from nkd.report import Table
from nkd.report.plots import render_png
from reproduce.harness.data import KddSource
from reproduce.harness.machine import describe_machine
from reproduce.harness.runner import Runner

Results = dict[str, Any]
DEFAULT_SEED_COUNT = 5
_PACKAGE_DIRECTORY = Path(__file__).parents[1]
RECORDED_DIRECTORY = (
    _PACKAGE_DIRECTORY / "recorded"
    if (_PACKAGE_DIRECTORY / "recorded").is_dir()
    else _PACKAGE_DIRECTORY.parent / "figures"
)


@dataclass(frozen=True)
class Study:
    """The definition of one `python -m reproduce[.STUDY]` command."""

    name: str
    summary: str
    measure: Callable[[argparse.Namespace, Runner], Results]
    build_tables: Callable[[Results], dict[str, Table]]  # by title
    draw_plots: Callable[[Results], dict[str, Any]] = lambda results: {}  # by file name
    build_text_files: Callable[[Results], dict[str, str]] = lambda results: {}  # additional text files, by file name
    add_arguments: Callable[[argparse.ArgumentParser], Any] = lambda parser: None
    kdd_splits: tuple[str, ...] = ("train", "test")  # the NSL-KDD splits to locate before measuring
    default_seed_count: int = DEFAULT_SEED_COUNT
    files_help: str | None = None  # help text of the FILE arguments; None if the study takes none

    def main(self, argv: Sequence[str] | None = None) -> int:
        """Run the command with the arguments `argv`, and return its exit status."""
        module = "reproduce" if self.name == "table1" else f"reproduce.{self.name}"
        parser = CommandParser(prog=f"python -m {module}", description=self.summary)
        add_mode = parser.add_mutually_exclusive_group().add_argument
        add_mode("--sample", action="store_true", help="run a reduced study on generated traffic, with no download")
        add_mode("--recorded", action="store_true", help="print and plot the recorded results, without training")
        parser.add_argument("--seeds", type=int, metavar="N", help=f"(default: {self.default_seed_count})")
        parser.add_argument("--data-dir", metavar="DIR", help="NSL-KDD directory (default: $NKD_DATA, or download)")
        parser.add_argument("--out", type=Path, default=Path("results"), metavar="DIR", help="(default: results)")
        if self.files_help:
            parser.add_argument("files", nargs="*", type=Path, metavar="FILE", help=self.files_help)
        self.add_arguments(parser)
        args = parser.parse_args(argv)
        if args.recorded:
            _reject_measurement_flags(parser, argv)
        if args.seeds is None:
            args.seeds = min(self.default_seed_count, DEFAULT_SEED_COUNT) if args.sample else self.default_seed_count

        def run() -> None:
            with translate_argument_names(get_flag_names(args)):
                self._run(args)

        return run_with_error_handling(parser.prog, run)

    def load_recorded_results(self) -> Results:
        """Return the study's results from `RECORDED_DIRECTORY`."""
        results: Results = json.loads((RECORDED_DIRECTORY / f"{self.name}.json").read_bytes())
        return results

    def _run(self, args: argparse.Namespace) -> None:
        """Measure or load the results, as `args` specifies, and write the outputs."""
        validate_integer("seeds", args.seeds)
        if args.sample and (args.out.resolve() == RECORDED_DIRECTORY.resolve() or args.out.resolve().name == "figures"):
            raise InputError("figures/ is reserved for results on real data; pass a different --out with --sample")
        if args.recorded:
            results = self.load_recorded_results()
        else:
            start_time, runner = time.monotonic(), self._create_runner(args)
            results = {"generated": args.sample, "checksums": runner.source.checksums, "machine": describe_machine()}
            results |= self.measure(args, runner)
            results = json.loads(json.dumps(results), parse_float=_parse_rounded_float)
            results["seconds"] = round(time.monotonic() - start_time)
        self._write_outputs(results, args.out, args.recorded)

    def _create_runner(self, args: argparse.Namespace) -> Runner:
        """Validate the FILE arguments, and locate the NSL-KDD files that the study needs."""
        paths = args.files if self.files_help else []
        if args.sample and paths:
            raise InputError("--sample uses generated traffic; omit --sample or the FILE arguments")
        if self.files_help and not (self.kdd_splits or paths or args.sample):
            raise InputError("no input file was given; pass one or more FILE arguments, or --sample")
        source = KddSource.from_options(args.sample, args.data_dir, self.kdd_splits)
        return Runner(self.name, source, paths, range(args.seeds), args.out)

    def _write_outputs(self, results: Results, output_directory: Path, is_recorded: bool) -> None:
        """Write the JSON, text files and plots of `results` to `output_directory`, and print the tables."""
        provenance = "recorded results" if is_recorded else ""
        if results["generated"]:
            provenance = "generated traffic, not NSL-KDD"
        suffix = f" ({provenance})" if provenance else ""
        tables = self.build_tables(results)
        files: dict[str, str | bytes] = {**self.build_text_files(results)}
        if not is_recorded:
            files[f"{self.name}.json"] = json.dumps(results, separators=(",", ":")) + "\n"
        for name, figure in self.draw_plots(results).items():
            if provenance:
                figure.supxlabel(provenance, color="#b00020", fontsize=10, x=0.99, ha="right")
            files[f"{self.name}-{name}.png"] = render_png(figure)
        output_directory.mkdir(parents=True, exist_ok=True)
        for stale_path in {*output_directory.glob(f"{self.name}-*.png")} - {output_directory / name for name in files}:
            stale_path.unlink()  # left by a run on other data
        for name, content in files.items():
            write_atomically(output_directory / name, content)
        print("\n\n".join([self.summary + suffix, *(f"{title}\n{table.to_text()}" for title, table in tables.items())]))
        print(f"\nwrote {len(files)} files to {output_directory}{suffix}")


def _reject_measurement_flags(parser: argparse.ArgumentParser, argv: Sequence[str] | None) -> None:
    """Exit with a usage error if `argv` has any argument besides `--recorded` and `--out`, as it would be ignored."""
    accepted_parser = argparse.ArgumentParser(add_help=False)
    accepted_parser.add_argument("--recorded", action="store_true")
    accepted_parser.add_argument("--out")
    if ignored_arguments := accepted_parser.parse_known_args(argv)[1]:
        parser.error(f"--recorded measures nothing, and would ignore {ignored_arguments[0]}; omit one of the two")


def _parse_rounded_float(text: str) -> float:
    """Parse `text` and round it to float32's 7 significant digits, which halves the size of the JSON file."""
    return float(f"{float(text):.7g}")
