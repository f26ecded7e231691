"""Regenerate the tables and the picture of benchmarks/README.md from a folder of embedding files.

python benchmarks/softdept.py FOLDER [SECTION...]
"""

import argparse
import functools
import random
import statistics
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import torch
from matplotlib.figure import Figure
from measuring import seconds
from softdept_tasks import Task, borrowed_task, load_folder, standard_task
from tabulate import tabulate
from torch.nn import functional

from decoop.backbone.clip import load_backbone
from decoop.datasets.sampling import mix_base_and_new
from decoop.inputs.classes import Classes
from decoop.methods.softdept import method as softdept
from decoop.methods.softdept.episodes import Episode, fit_weights
from decoop.methods.softdept.evidence import Evidence, Summary, Terms
from decoop.methods.zeroshot import ZeroShot
from decoop.training.data import PLAIN_TEMPLATE
from decoop.training.method import Method
from decoop.training.shots import Shots

SEEDS = range(1, 6)
ZERO_SHOT, PLAIN, TRANSDUCTIVE = "ZeroshotCLIP", "SoftDePt", "SoftDePt, transductive"

Result = tuple[str, float]  # a dataset, and one run's figure on it


def contenders(task: Task) -> dict[str, Method]:
    model = task.fit()
    return {
        ZERO_SHOT: ZeroShot((task.template,)),
        PLAIN: model,
        TRANSDUCTIVE: replace(model, transductive=True),
    }


def accuracy(task: Task, method: Method) -> Result:
    return task.dataset, task.measure(method)["accuracy"]


def means(results: Iterable[Result]) -> list[float]:
    """The mean of each dataset's runs, then the mean of those."""
    runs: dict[str, list[float]] = {}
    for dataset, value in results:
        runs.setdefault(dataset, []).append(value)
    each = [statistics.fmean(values) for values in runs.values()]
    return [*each, statistics.fmean(each)]


def show(title: str, headers: Sequence[str], rows: Sequence[Sequence[object]], digits: int = 1) -> None:
    print(f"\n{title}\n\n{tabulate(rows, headers, tablefmt='github', floatfmt=f'.{digits}f')}", flush=True)


class Benchmark:
    def __init__(self, folder: Path, figure: Path) -> None:
        self.files, self.figure = load_folder(folder), figure
        self.columns = [*self.files, "Mean"]

    def standard(self, shots: int = 16) -> list[Task]:
        return [standard_task(*item, seed, shots) for item in self.files.items() for seed in SEEDS]

    def borrowed(
        self, shots: int = 16, sizes: tuple[int, int] | None = None, seeds: Sequence[int] = SEEDS
    ) -> list[Task]:
        return [borrowed_task(*item, seed, shots, sizes) for item in self.files.items() for seed in seeds]

    @functools.cached_property
    def fitted(self) -> list[tuple[Task, dict[str, Method]]]:
        return [(task, contenders(task)) for task in self.standard()]

    def main(self) -> None:
        rows, details = [], []
        keys = ["base", "new", "h", "auroc", "openworld_auc", "ece"]
        for name in (ZERO_SHOT, PLAIN, TRANSDUCTIVE):
            runs = [(task, task.measure(methods[name])) for task, methods in self.fitted]
            by_seed = [means((t.dataset, m["accuracy"]) for t, m in runs if t.seed == s)[-1] for s in SEEDS]
            rows.append([name, *means((t.dataset, m["accuracy"]) for t, m in runs), statistics.stdev(by_seed)])
            details.append([name, *(means((t.dataset, m[key]) for t, m in runs)[-1] for key in keys)])
        show("Accuracy at 16 shots", ["", *self.columns, "SD over seeds"], rows)
        show("Other metrics, mean of the datasets", ["", *keys], details)

    def shots(self) -> None:
        rows: list[list[object]] = []
        for shots in (1, 2, 4, 8, 16):
            runs = [(task, contenders(task)) for task in self.standard(shots)]
            if not rows:
                rows.append([ZERO_SHOT, *means(accuracy(task, methods[ZERO_SHOT]) for task, methods in runs)])
            transductive = means(accuracy(task, methods[TRANSDUCTIVE]) for task, methods in runs)[-1]
            rows.append([shots, *means(accuracy(task, methods[PLAIN]) for task, methods in runs), transductive])
        show("Accuracy by shots", ["Shots", *self.columns, "Transductive mean"], rows)

    def ratios(self) -> None:
        ratios = [0.1, 0.25, 0.4, 0.5, 0.6, 0.75, 0.9]
        curves: dict[str, list[list[float]]] = {ZERO_SHOT: [], PLAIN: [], TRANSDUCTIVE: []}
        for ratio in ratios:
            mixes = [
                (
                    task.only(mix_base_and_new(task.labels.tolist(), len(task.classes.base), ratio, task.seed)),
                    m,
                )
                for task, m in self.fitted
            ]
            for name, curve in curves.items():
                curve.append(means(accuracy(task, methods[name]) for task, methods in mixes))
        rows = [[name, *(point[-1] for point in curve)] for name, curve in curves.items()]
        show("Accuracy by base ratio, mean of the datasets", ["Base ratio", *map(str, ratios)], rows)

        figure = Figure(figsize=(2.3 * len(self.columns), 3), layout="constrained")
        for column, axes in enumerate(figure.subplots(1, len(self.columns), sharey=True)):
            for (name, curve), style in zip(curves.items(), ("k:", "C0o-", "C1s--"), strict=True):
                values = [point[column] for point in curve]
                axes.plot(ratios, values, style, markersize=3, label=None if column else name)
            axes.set(title=self.columns[column], xlabel="Base ratio", xticks=[0.1, 0.3, 0.5, 0.7, 0.9])
            axes.grid(alpha=0.3)
        figure.axes[0].set_ylabel("Accuracy (%)")
        figure.legend(loc="outside lower center", ncols=len(curves), frameon=False)
        self.figure.parent.mkdir(parents=True, exist_ok=True)
        figure.savefig(self.figure, dpi=110)

    def batches(self) -> None:
        def where(task: Task, chosen: torch.Tensor) -> Task:
            return task.only(chosen.nonzero()[:, 0].tolist())

        def one_class(task: Task, draw: int) -> Task:
            return where(task, task.labels == random.Random(draw).randrange(len(task.classes.names)))

        kinds: dict[str, tuple[int, Callable[[Task, int], Task]]] = {  # draws for each seed, and how to draw
            "10 images": (4, lambda task, draw: task.sample(10, draw)),
            "50 images": (4, lambda task, draw: task.sample(50, draw)),
            "300 images": (2, lambda task, draw: task.sample(300, draw)),
            "All base": (1, lambda task, _: where(task, task.labels < len(task.classes.base))),
            "All new": (1, lambda task, _: where(task, task.labels >= len(task.classes.base))),
            "One class": (4, one_class),
        }
        rows = []
        for kind, (draws, draw) in kinds.items():
            runs = [(draw(task, 100 * task.seed + n), m) for task, m in self.fitted for n in range(draws)]
            plain, refined = (means(accuracy(t, m[name]) for t, m in runs) for name in (PLAIN, TRANSDUCTIVE))
            gains = [after - before for before, after in zip(plain, refined, strict=True)]
            rows.append([kind, plain[-1], refined[-1], *gains])
        headers = ["Batch", "Plain", "Transductive", *(f"Gain: {column}" for column in self.columns)]
        show("Small and lopsided batches", headers, rows)

    def splits(self) -> None:
        settings = {
            "Random halves": self.borrowed(),
            "Random halves, plain template": [replace(t, template=PLAIN_TEMPLATE) for t in self.borrowed()],
            "1 base class, 3 new": self.borrowed(sizes=(1, 3), seeds=range(1, 21)),
            "2 base classes, 3 new": self.borrowed(sizes=(2, 3), seeds=range(1, 21)),
            "Up to 64 shots": self.borrowed(shots=64),
        }
        rows = []
        for setting, tasks in settings.items():
            runs = [(task, contenders(task)) for task in tasks]
            scores = {name: means(accuracy(task, m[name]) for task, m in runs) for name in runs[0][1]}
            rows.append([setting, scores[ZERO_SHOT][-1], *scores[PLAIN], scores[TRANSDUCTIVE][-1]])
        show("Other splits", ["", "ZeroshotCLIP mean", *self.columns, "Transductive mean"], rows)

    @functools.cached_property
    def prior_episodes(self) -> list[tuple[str, Episode]]:
        """Real open-world tasks of many shapes. Their seeds are not those of any table."""
        halves = [(shots, None) for shots in (16, 16, 16, 4, 1)]
        shapes = halves + [(shots, (num_base, 3)) for shots in (16, 4) for num_base in (1, 2)]
        episodes = []
        for index, shape in enumerate(shapes):
            for task in self.borrowed(*shape, seeds=range(100 + 4 * index, 104 + 4 * index)):
                task = task.sample(400, task.seed)
                texts = task.clip.encode_names(task.template, task.classes.names)
                num_base = len(task.classes.base)
                base = Summary.of(task.shots.features, task.shots.labels, texts[:num_base])
                terms = Evidence(base, texts[num_base:], task.clip.logit_scale).terms(task.features)
                importance = torch.full(task.labels.shape, 1 / len(task.labels))
                episodes.append((task.dataset, Episode(terms.stacked(), task.labels, importance)))
        return episodes

    def fit_prior(self, without: Sequence[str] = ()) -> tuple[float, ...]:
        """The most likely weights on the development sets, leaving out the named datasets and terms."""
        episodes = [episode for dataset, episode in self.prior_episodes if dataset not in without]
        deviation = torch.tensor([0.0 if term in without else 100.0 for term in Terms._fields])
        return tuple(fit_weights(episodes, torch.zeros_like(deviation), deviation).tolist())

    def prior(self) -> None:
        rows = [["All datasets", *self.fit_prior()]]
        rows += [[f"Without {dataset}", *self.fit_prior([dataset])] for dataset in self.files]
        for dataset in self.files:
            weights = torch.stack([task.fit().weights for task in self.standard() if task.dataset == dataset])
            rows.append([f"Rehearsed on {dataset}", *weights.mean(dim=0).tolist()])
        show("Weights", ["", *Terms._fields], rows, digits=2)

    def ablation(self) -> None:
        prior = functools.cache(lambda *without: self.fit_prior(without))

        def unrehearsed(task: Task, weights: tuple[float, ...]) -> Method:
            return replace(task.fit(), weights=torch.tensor(weights))

        def without(*terms: str) -> Callable[[Task], Method]:
            return lambda task: task.fit(prior(*terms))

        variants: dict[str, Callable[[Task], Method]] = {
            PLAIN: Task.fit,
            "Prior from the other datasets": lambda task: task.fit(prior(task.dataset)),
            "No rehearsal": lambda task: unrehearsed(task, softdept.PRIOR),
            "No rehearsal, prior from the others": lambda task: unrehearsed(task, prior(task.dataset)),
            **{f"No `{term}`": without(term) for term in ("look", "name_bias", "shots_name", "spread", "distance")},
            "No `look` or `shots_look`": without("look", "shots_look"),
        }
        standard, others = self.standard(), {"Random halves": self.borrowed(), "1 shot": self.standard(1)}
        rows = [
            [
                variant,
                *means(accuracy(task, fit(task)) for task in standard),
                *(means(accuracy(task, fit(task)) for task in tasks)[-1] for tasks in others.values()),
            ]
            for variant, fit in variants.items()
        ]
        show("Ablation", ["", *self.columns, *others], rows)

    def timing(self) -> None:
        """Real names, paired to make enough of them, and synthetic images."""
        files = list(self.files.values())
        clip = load_backbone(files[0].backbone, torch.device("cpu"))
        words = [name for file in files for name in file.classnames]
        generator, rng = torch.Generator().manual_seed(0), random.Random(0)
        rows = []
        for size in (100, 1000):
            classes = Classes(tuple(" ".join(rng.sample(words, 2)) for _ in range(size)))
            labels = torch.arange(size).repeat(16)
            texts = clip.encode_names(PLAIN_TEMPLATE, classes.base)
            noise = torch.randn(len(labels), texts.shape[1], generator=generator) / texts.shape[1] ** 0.5
            shots = Shots(functional.normalize(0.2 * texts[labels] + noise, dim=1), labels)
            settings = {"template": PLAIN_TEMPLATE, "transductive": False, "seed": 0}
            fit = functools.partial(softdept.fit, clip, shots, classes, **settings)
            megabytes = sum(tensor.nbytes for tensor in vars(fit().base).values()) / 1e6
            rows.append([size, seconds(fit, warm_up=False), megabytes])
        headers = ["Base classes", "Fit (s)", "Model (MB)"]
        show(f"Fitting at 16 shots on {torch.get_num_threads()} threads, median of 3", headers, rows)


SECTIONS = ("main", "shots", "ratios", "batches", "splits", "ablation", "prior", "timing")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds .npz files, as `decoop embed` writes them")
    parser.add_argument("sections", nargs="*", metavar="section", help=f"of {', '.join(SECTIONS)}; all by default")
    parser.add_argument("--figure", type=Path, default=Path("docs/figures/softdept_base_ratio.png"))
    args = parser.parse_args()
    if unknown := set(args.sections) - set(SECTIONS):
        parser.error(f"unknown section {min(unknown)}; choose from {', '.join(SECTIONS)}")
    benchmark = Benchmark(args.folder, args.figure)
    if not benchmark.files:
        parser.error(f"{args.folder} holds no .npz file")
    for section in args.sections or SECTIONS:
        getattr(benchmark, section)()


if __name__ == "__main__":
    main()
