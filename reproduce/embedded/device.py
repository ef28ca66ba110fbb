"""Build the firmware for a Cortex-M0 and run it under QEMU."""

import shutil
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from nkd._utils.errors import InputError, sanitise_text
from nkd._utils.pcap_file import Frame, write_pcap
from nkd.export import export, quantise
from nkd.export.examples import copy_example
from nkd.export.footprint import count_record_bytes
from nkd.export.run import pack_records
from nkd.model import Model, logits_to_scores
from reproduce.harness.scratch import create_temporary_directory

FIRMWARE_DIRECTORY = Path(__file__).with_name("firmware")
TOOLS = ("arm-none-eabi-gcc", "arm-none-eabi-size", "qemu-system-arm")
BUILD_COMMAND = (
    "arm-none-eabi-gcc -mcpu=cortex-m0 -mthumb -std=c99 -Os -Wall -Wextra -Werror -I. -ffunction-sections "
    "-fdata-sections -Wl,--gc-sections -T microbit.ld"
)
RECORD_BUILD_ARGUMENTS = (
    "-nostartfiles --specs=nano.specs detector.c"  # nkd_empty_record returns a struct, which requires memcpy
)
PACKET_BUILD_ARGUMENTS = (
    "-ffreestanding -nostdlib firmware.c -lgcc"  # libgcc is needed only for the firmware's output and timer
)
QEMU_COMMAND = "qemu-system-arm -M microbit -display none -monitor none -serial none -semihosting -icount shift=6"
TICKS_PER_INSTRUCTION = 1.024  # the timer runs at 16 MHz, and -icount shift=6 makes an instruction take 64 ns
RESULT_DTYPE = np.dtype([("score", "<i4"), ("ticks", "<i4"), ("stack", "<i4")])  # output of records.c, per record
TIMEOUT_SECONDS = 600
MAX_ERROR_LENGTH = 600  # characters


class PacketRun(NamedTuple):
    """Output and resource usage of the packet-tracking firmware."""

    verdicts: list[str]  # one line per flow
    metrics: dict[str, int]


def find_missing_tools() -> list[str]:
    """Return the programs in TOOLS that are not on PATH."""
    return [tool for tool in TOOLS if not shutil.which(tool)]


def run_on_packets(model: Model, frames: Iterable[Frame]) -> PacketRun:
    """Track and score `frames` on the emulated device. Sizes cover the whole firmware, including its output code."""
    with _create_firmware_directory() as directory:
        export(model, "c-int8", directory / "model.h", packets=True)
        with (directory / "capture.pcap").open("wb") as capture:
            write_pcap(frames, capture)
        _run_command(f"{BUILD_COMMAND} {PACKET_BUILD_ARGUMENTS} -o firmware.elf", directory)
        sizes = _read_section_sizes("firmware.elf", directory)
        *verdicts, last_line = _run_command(f"{QEMU_COMMAND} -kernel firmware.elf", directory).splitlines()
    tokens = last_line.split()
    counts = dict(zip(tokens[::2], map(int, tokens[1::2]), strict=True))
    metrics = {
        "flash": sizes["text"],
        "ram": sizes["bss"] + counts["stack"],
        "packets": counts["packets"],
        "flows": len(verdicts),
        "instructions": round(1024 * counts["kiloticks"] / TICKS_PER_INSTRUCTION / counts["packets"]),
        "most_instructions": round(counts["most_ticks"] / TICKS_PER_INSTRUCTION),
    }
    return PacketRun(verdicts, metrics)


def run_on_device(model: Model, table: Any) -> dict[str, int]:
    """Score `table` on the emulated device. Return memory use, instruction counts and mismatches with NumPy."""
    with _create_firmware_directory() as directory:
        export(model, "c-int8", directory / "model.h")
        pack_records(model.student, table).tofile(directory / "in")
        flash = _measure_flash_bytes(directory, ["detector_clear"])
        flash_with_names = _measure_flash_bytes(directory, ["detector_clear", "detector_name"])
        _run_command(f"{BUILD_COMMAND} {RECORD_BUILD_ARGUMENTS} records.c -o firmware.elf", directory)
        _run_command(f"{QEMU_COMMAND} -kernel firmware.elf", directory)
        results = np.fromfile(directory / "out", RESULT_DTYPE)
    expected_scores = logits_to_scores(quantise(model.student).compute_logits(table))
    results = results.reshape(expected_scores.shape)  # fails unless the device scored every record
    stack = int(results["stack"].max())
    return {
        "flash": flash,
        "flash_with_names": flash_with_names,
        "stack": stack,
        "ram": stack + count_record_bytes(model.student.encoder),
        "instructions": round(results["ticks"].mean() / TICKS_PER_INSTRUCTION),
        "most_instructions": round(results["ticks"].max() / TICKS_PER_INSTRUCTION),
        "rows": len(results),
        "differ": int((results["score"] != expected_scores).sum()),
    }


@contextmanager
def _create_firmware_directory() -> Iterator[Path]:
    with create_temporary_directory() as directory:
        copy_example("firmware", directory)
        for source in FIRMWARE_DIRECTORY.iterdir():
            shutil.copyfile(source, directory / source.name)
        yield directory


def _measure_flash_bytes(directory: Path, other_functions: list[str]) -> int:
    """Link only `detector_score` and `other_functions`, without `records.c`, and return the code size."""
    linker_flags = "".join(f",-u,{function}" for function in other_functions)
    _run_command(
        f"{BUILD_COMMAND} {RECORD_BUILD_ARGUMENTS} -Wl,-e,detector_score{linker_flags} -o alone.elf", directory
    )
    return _read_section_sizes("alone.elf", directory)["text"]


def _read_section_sizes(program: str, directory: Path) -> dict[str, int]:
    """Return the sizes in bytes of the "text" and "bss" sections. The linker script allows no other section."""
    headings, values = _run_command(f"arm-none-eabi-size {program}", directory).splitlines()
    sizes = dict(zip(headings.split(), values.split(), strict=True))
    return {name: int(sizes[name]) for name in ("text", "bss")}


def _run_command(command: str, directory: Path) -> str:
    """Run `command` in `directory` and return its stdout and stderr. QEMU writes the device's output to stderr."""
    tokens = command.split()
    process = subprocess.run(
        tokens, cwd=directory, capture_output=True, text=True, timeout=TIMEOUT_SECONDS, check=False
    )
    if process.returncode:
        raise InputError(f"{tokens[0]} failed: {sanitise_text(process.stderr, MAX_ERROR_LENGTH)}")
    return process.stdout + process.stderr
