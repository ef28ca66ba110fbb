"""Run a study's cases for each seed in worker processes, and cache each result on disk."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, TypeVar

from reproduce.harness import cache
from reproduce.harness.data import KddSource
from reproduce.harness.files import compute_checksum, get_display_name
from reproduce.harness.workers import run_jobs

Case = Callable[[int], Any]  # maps a seed to a JSON value; a module-level function, or a `partial` of one
CaseKey = TypeVar("CaseKey")


@dataclass(frozen=True)
class Runner:
    """The inputs of one run of a study, and the methods that run its jobs."""

    study_name: str
    source: KddSource
    paths: list[Path]  # the FILE arguments
    seeds: range
    output_directory: Path
    _checksum_by_path: dict[Path, str] = field(default_factory=dict, init=False)

    @property
    def checksums(self) -> dict[str, str]:
        """The SHA-256 of each NSL-KDD file and FILE argument, by file name."""
        return self.source.checksums | {path.name: self.get_checksum(path) for path in self.paths}

    def get_checksum(self, path: Path) -> str:
        """Return the SHA-256 of `path`, which is computed once per run."""
        if path not in self._checksum_by_path:
            self._checksum_by_path[path] = compute_checksum(path)
        return self._checksum_by_path[path]

    def get_named_inputs(self, source_name: str) -> dict[str, Path | None]:
        """Return the data sets by display name: None for `source`, then the FILE arguments."""
        inputs: dict[str, Path | None] = {"generated" if self.source.is_generated else source_name: None}
        return inputs | {get_display_name(path): path for path in self.paths}

    def run_seeds(self, stage: str, case: Case, *, use_cache: bool = True) -> list[Any]:
        """Return `case(seed)` for each seed. `stage` labels the progress line."""
        return self.run_cases(stage, {stage: case}, use_cache=use_cache)[stage]

    def run_cases(
        self, stage: str, cases: Mapping[CaseKey, Case], *, seeds: range | None = None, use_cache: bool = True
    ) -> dict[CaseKey, list[Any]]:
        """Return `case(seed)` for each of `cases` and `seeds` (default: the run's), under the keys of `cases`.

        The cache key covers a case's function and bound arguments. Pass `use_cache=False` if a result depends on
        anything else, or if an argument's `repr` does not identify its value.
        """
        seeds = self.seeds if seeds is None else seeds
        jobs = []
        for case, seed in product(cases.values(), seeds):
            job = partial(case, seed)
            if use_cache:
                path = cache.get_entry_path(
                    self.output_directory, self.study_name, self.study_name, self._to_cache_key(job)
                )
                job = partial(cache.load_or_compute, path, job)
            jobs.append(job)
        results = iter(run_jobs(stage, jobs))
        return {key: [next(results) for _ in seeds] for key in cases}

    def _to_cache_key(self, value: Any) -> Any:
        """Replace each function in `value` by its qualified name, and each input path by its name and checksum."""
        if isinstance(value, partial):
            return self._to_cache_key([value.func, value.args, value.keywords])
        if isinstance(value, dict):
            return self._to_cache_key(list(value.items()))
        if isinstance(value, list | tuple):
            return [self._to_cache_key(item) for item in value]
        if isinstance(value, Path):
            return None if value == self.output_directory else (value.name, self.get_checksum(value))
        return (value.__module__, value.__qualname__) if hasattr(value, "__qualname__") else value
