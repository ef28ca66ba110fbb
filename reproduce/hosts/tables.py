"""Result tables of the study of incidents."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from nkd._utils.arrays import Array
from nkd.report import Table
from nkd.report.incident_text import format_seconds
from reproduce.harness.stats import format_mean_std, format_metrics
from reproduce.harness.study import Results
from reproduce.hosts.constants import GRID, Constants, choose_without_each_network
from reproduce.hosts.measure import NKD, PER_FLOW

_EPISODE_KEYS = ("kinds", "incident_counts", "delays")
_SCORE_HEADINGS = ["episodes found, %", "false host-hours a day"]


def build_tables(results: Results) -> dict[str, Table]:
    """Return the tables by title."""
    networks = results["networks"]
    all_runs = [run for runs in networks.values() for run in runs]
    generated_runs = [run["generated"] for run in networks[results["template"]]]
    tables = {
        "Detectors": _tabulate_detectors(results, generated_runs),
        "Networks": Table(
            ["network", *_SCORE_HEADINGS, "false incidents a day", "false host-hours without host features"],
            [[name, *_format_network(runs, len(results["episodes"]))] for name, runs in networks.items()],
        ),
        "Episodes": _tabulate_episodes(results["episodes"], all_runs),
        f"Generated attacks, from the TLS flows of {results['template']}": _tabulate_episodes(
            generated_runs[0]["attacks"], generated_runs
        ),
        "Constants": _tabulate_constants(results),
    }
    if seeds := results["capture"]:
        headings = [f"of {seeds[0]['attack_count']:,} attack flows", f"of {seeds[0]['normal_count']:,} normal flows"]
        tables["Alarms of one capture's model on another capture's scan, %"] = Table(
            ["host features", *headings],
            [
                [name, *format_metrics([seed[name] for seed in seeds], ("recall", "false_alarm_rate"), digits=1)]
                for name in ("with", "without")
            ],
        )
    return tables


def _format_scores(found_percent: Array, false_host_hours: Array) -> list[str]:
    """Format arrays of shape (network_count, seed_count): the mean over networks, and its spread over seeds."""
    return [format_mean_std(found_percent.mean(axis=0), 1), format_mean_std(false_host_hours.mean(axis=0), 2)]


def _tabulate_detectors(results: Results, generated_runs: Sequence[Results]) -> Table:
    rows = []
    for name in generated_runs[0]["detectors"]:
        scores = [[run["detectors"][name] for run in runs] for runs in results["networks"].values()]
        found = np.array([[100 * len(score["found"]) / len(results["episodes"]) for score in row] for row in scores])
        host_hours = np.array([[score["false_host_hours"] for score in row] for row in scores])
        generated = format_mean_std((len(run["detectors"][name]["found"]) for run in generated_runs), 1)
        rows.append([name, *_format_scores(found, host_hours), generated])
    return Table(["detector", *_SCORE_HEADINGS, "generated attacks found, of 5"], rows)


def _format_network(runs: Sequence[Results], episode_count: int) -> list[str]:
    scores = [run["detectors"][NKD] for run in runs]
    return [
        format_mean_std((100 * len(score["found"]) / episode_count for score in scores), 0),
        *format_metrics(scores, ("false_host_hours", "false_incidents"), digits=1),
        format_mean_std((run["detectors"][PER_FLOW]["false_host_hours"] for run in runs), 1),
    ]


def _tabulate_episodes(names: Sequence[str], runs: Sequence[Results]) -> Table:
    rows = []
    for name in names:
        kinds, counts, delays = ([run[key][name] for run in runs if name in run[key]] for key in _EPISODE_KEYS)
        found = (100 * np.mean([name in run["detectors"][key]["found"] for run in runs]) for key in (NKD, PER_FLOW))
        details = ["", "", "", ""]
        if kinds and delays:
            times = (format_seconds(float(summarise(delays))) for summarise in (np.median, np.max))
            details = [Counter(kinds).most_common(1)[0][0], f"{np.median(counts):g}", *times]
        rows.append([name, *(f"{percent:.0f}" for percent in found), *details])
    headings = ["found, %", "without host features", "commonest kind", "incidents, median"]
    return Table(["episode", *headings, "time to the first, median", "longest"], rows)


def _tabulate_constants(results: Results) -> Table:
    grid = np.array([[run["grid"] for run in runs] for runs in results["networks"].values()])
    found, host_hours = 100 * grid[..., 0] / len(results["episodes"]), grid[..., 1]
    rows = []
    for index, constants in enumerate(GRID):
        changes = [
            f"{name.replace('_', ' ')} {value:g}"
            for name, value, default in zip(Constants._fields, constants, Constants(), strict=True)
            if value != default
        ]
        if len(changes) <= 1:
            rows.append([*(changes or ["the defaults"]), *_format_scores(found[..., index], host_hours[..., index])])
    rows.sort(key=lambda row: (row[0] != "the defaults", row[0].rsplit(maxsplit=1)[0]))
    if len(grid) > 1:
        chosen = np.arange(len(grid)), slice(None), choose_without_each_network(found, host_hours)
        rows.append(["chosen on the other networks", *_format_scores(found[chosen], host_hours[chosen])])
    return Table(["constants", *_SCORE_HEADINGS], rows)
