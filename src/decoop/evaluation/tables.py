"""Result tables: their numbers, and their layout."""

import io
import json
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from decoop import tabular
from decoop.evaluation import paper, theorem
from decoop.evaluation.groups import Conditions, Group, Stat
from decoop.evaluation.metrics import METRICS

AVERAGE = "average"
FORMATS = ("github", "latex", "csv", "json")
HEADINGS = {
    **{"accuracy": "Accuracy", "base": "Base", "new": "New", "h": "H", "base_open": "Base (open)"},
    **{"new_open": "New (open)", "auroc": "AUROC", "openworld_auc": "OpenworldAUC", "ece": "ECE"},
    **{"alpha": "α", "epsilon": "ε", "delta": "δ", "Delta": "Δ", "zero_shot_bound": "ZS bound"},
    **{"zero_shot_loss": "ZS measured", "dept_bound": "DePt bound", "dept_loss": "DePt measured"},
}


class Layout(NamedTuple):
    title: str
    metrics: Sequence[str]
    datasets_across: bool  # a row for each method, with an average; or a row for each method and dataset


LAYOUTS = {
    "summary": Layout("Results", ("accuracy", "base", "new", "h", "auroc"), False),
    "metrics": Layout("All metrics", METRICS, False),
    "1": Layout("Table 1", ("new_open", "accuracy"), True),
    "2": Layout("Table 2", ("h", "accuracy"), True),
    "auroc": Layout("Base or new", ("auroc",), True),
    "theorem": Layout("Theorem 2.1", theorem.TERMS, False),
}


@dataclass(frozen=True)
class Table:
    name: str
    conditions: Conditions
    groups: list[Group]
    cells: dict[tuple[str, str, str], Stat]  # by method, dataset and metric

    @property
    def title(self) -> str:
        return f"{LAYOUTS[self.name].title}: {self.conditions}"

    def grid(self) -> tuple[list[str], list[list[str]]]:
        """The header and the rows."""
        methods, datasets, metrics = (list(dict.fromkeys(key[i] for key in self.cells)) for i in range(3))
        metrics.sort(key=LAYOUTS[self.name].metrics.index)
        datasets.sort(key=lambda dataset: dataset == AVERAGE)
        if LAYOUTS[self.name].datasets_across:
            columns = [(dataset, metric) for dataset in datasets for metric in metrics]
            header = ["Method", "n", *(f"{dataset} {HEADINGS[metric]}" for dataset, metric in columns)]
            return header, [self._row([method], [(method, *column) for column in columns]) for method in methods]
        pairs = sorted(dict.fromkeys(key[:2] for key in self.cells), key=lambda pair: datasets.index(pair[1]))
        header = ["Method", "Dataset", "n", *(HEADINGS[metric] for metric in metrics)]
        return header, [self._row(list(pair), [(*pair, metric) for metric in metrics]) for pair in pairs]

    def notes(self) -> list[str]:
        return [
            f"Missing seeds of {group.method} on {group.dataset}: {', '.join(map(str, group.missing))}."
            for group in self.groups
            if group.missing
        ]

    def entries(self) -> Iterator[dict[str, Any]]:
        """One for each number, and one without numbers for a group that has no finished run."""
        missing = {(group.method, group.dataset): group.missing for group in self.groups}
        blank = {"mean": None, "std": None, "n": 0}
        numbers = {key: stat._asdict() for key, stat in self.cells.items()}
        numbers |= {(group.method, group.dataset, ""): blank for group in self.groups if not group.runs}
        for (method, dataset, metric), stat in numbers.items():
            place = {"table": self.name, "conditions": str(self.conditions), "method": method, "dataset": dataset}
            yield place | {"metric": metric, **stat, "missing_seeds": missing.get((method, dataset), [])}

    def _row(self, labels: list[str], keys: list[tuple[str, str, str]]) -> list[str]:
        stats = [self.cells.get(key) for key in keys]
        counts = sorted({stat.n for stat in stats if stat and stat.n})
        n = f"{counts[0]} to {counts[-1]}" if len(counts) > 1 else "".join(map(str, counts))
        return [*labels, n, *map(_text, stats)]


def build_tables(groups: Sequence[Group], names: Sequence[str], with_paper: bool = False) -> list[Table]:
    tables = []
    for name in names:
        for conditions in dict.fromkeys(group.conditions for group in groups):
            members = [group for group in groups if group.conditions == conditions]
            if name == "theorem":
                members = [group for group in members if group.stat("alpha")]
            if members:
                tables.append(Table(name, conditions, members, _cells(members, LAYOUTS[name], with_paper)))
    return tables


def _cells(groups: list[Group], layout: Layout, with_paper: bool) -> dict[tuple[str, str, str], Stat]:
    cells: dict[tuple[str, str, str], Stat | None] = {}
    datasets = {group.dataset for group in groups if group.runs}
    has_average = layout.datasets_across and len(datasets) > 1
    for method in dict.fromkeys(group.method for group in groups):
        own = [group for group in groups if group.method == method and group.runs]
        for metric in layout.metrics:
            stats = {group.dataset: stat for group in own if (stat := group.stat(metric))}
            cells |= {(method, dataset, metric): stat for dataset, stat in stats.items()}
            if has_average and stats.keys() == datasets:  # over fewer datasets it could not be compared
                cells[method, AVERAGE, metric] = Stat(statistics.fmean(stat.mean for stat in stats.values()))
        comparable = [group.dataset for group in own if with_paper and paper.follows_protocol(group)]
        if has_average and datasets == set(comparable) == paper.TEST_IMAGES.keys():
            comparable.append(AVERAGE)
        for dataset in comparable:
            for metric in layout.metrics:
                stat = paper.published(groups[0].conditions.backbone, method, dataset, metric)
                cells[f"{method.partition(', ')[0]} (paper)", dataset, metric] = stat
    return {key: stat for key, stat in cells.items() if stat}


def _text(stat: Stat | None) -> str:
    if stat is None:
        return ""
    return f"{stat.mean:.2f}" if stat.std is None or stat.n == 1 else f"{stat.mean:.2f} ± {stat.std:.2f}"


def render(tables: Sequence[Table], form: str) -> str:
    if form in ("json", "csv"):
        entries = [entry for table in tables for entry in table.entries()]
        if form == "json":
            return json.dumps(entries, indent=1) + "\n"
        rows = [[*{**entry, "missing_seeds": " ".join(map(str, entry["missing_seeds"]))}.values()] for entry in entries]
        tabular.write_csv(text := io.StringIO(), [list(entries[0]), *rows] if entries else [])
        return text.getvalue()
    blocks = []
    for table in tables:
        if form == "latex":
            comments = [f"% {tabular.printable(line)}" for line in (table.title, *table.notes())]
            blocks.append("\n".join([*comments, tabular.latex(*table.grid())]))
        else:
            blocks += [tabular.markdown_text(table.title), tabular.markdown(*table.grid())]
            blocks += ["\n".join(map(tabular.markdown_text, table.notes()))] * bool(table.notes())
    return "\n\n".join(blocks) + "\n"
