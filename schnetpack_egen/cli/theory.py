"""`spkegen graph` and `spkegen separation`."""

from itertools import islice
from pathlib import Path
from typing import Any

from schnetpack_egen.errors import InputError


def add_commands(commands: Any) -> None:
    graph = commands.add_parser("graph", help="report sparsity, connectivity and rigidity of a graph")
    graph.add_argument("file", metavar="FILE", help="structures, in any format that predict takes")
    graph.add_argument("--graph", dest="base", default="bonds", choices=["bonds", "knn", "radius", "full"])
    graph.add_argument("--power", type=int, help="default: 2 for bonds, else 1, as in training")
    graph.add_argument("--k", type=int, default=4, help="neighbours, for knn")
    graph.add_argument("--cutoff", type=float, default=5.0, help="in Å, for radius")
    graph.add_argument("--bonds-from", default="geometry", choices=["geometry", "file"])
    graph.add_argument(
        "--no-join", dest="join_fragments", action="store_const", const=False, help="leave fragments apart"
    )
    graph.add_argument(
        "--limit", type=int, default=2000, help="look at the first LIMIT molecules (default 2000)"
    )
    graph.add_argument("--id-key", help="the tag or column with each molecule's id, or 'filename'")
    graph.add_argument("--skip-bad", action="store_true", help="list bad records and leave them out")
    graph.add_argument("-o", "--output", type=Path, help="write a row per molecule to this CSV file")
    graph.add_argument(
        "--draw", type=Path, metavar="PICTURE", help="draw one molecule into a .png, .svg or .pdf"
    )
    graph.add_argument("--id", dest="name", help="the molecule to draw (default: the first)")
    graph.set_defaults(command=_graph)

    separation = commands.add_parser("separation", help="train networks to tell two structures apart")
    separation.add_argument(
        "files", nargs="*", metavar="FILE", help="your own pair: two files, or one that holds both"
    )
    separation.add_argument("--tables", nargs="+", choices=["1", "3", "4", "5", "rings"], help="default: all")
    separation.add_argument("--models", nargs="+", help="default: those that suit each table")
    separation.add_argument("--seeds", type=int, help="default: 10 for the tables, 3 for your own pair")
    separation.add_argument("--depth", type=int, default=4, help="blocks, for your own pair")
    separation.add_argument(
        "--tolerance", type=float, default=5e-4, help="smaller differences in Å are rounding"
    )
    separation.add_argument(
        "-o", "--output", type=Path, default=Path("separation"), help="folder for CSV and plots"
    )
    separation.set_defaults(command=_separation)


def _graph(
    file: str,
    limit: int,
    id_key: str | None,
    skip_bad: bool,
    output: Path | None,
    draw: Path | None,
    name: str | None,
    **graph: Any,
) -> None:
    from schnetpack_egen.atomic import check_not_among
    from schnetpack_egen.graphs.spec import GraphSpec
    from schnetpack_egen.reports.graphs import draw_graph, first_conformers, graph_report, summary
    from schnetpack_egen.spreadsheet import save_table

    if graph["power"] is None:
        graph["power"] = 2 if graph["base"] == "bonds" else 1
    spec = GraphSpec(**graph)
    if draw and draw.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InputError(f"{draw}: the picture must end in .png, .svg or .pdf")
    if output:
        check_not_among(output, [Path(file)])
    report = graph_report(file, limit, id_key, skip_bad, **graph)
    print(summary(report, spec))
    if len(report) == limit:
        print(f"Stopped at {limit} molecules; --limit changes that.")
    if output:
        save_table(report, output)
    if draw:
        records = first_conformers(file, spec, id_key=id_key, skip_bad=skip_bad)
        record = next((record for record in records if name in (None, record.name)), None)
        if record is None:
            raise InputError(f"{file}: no molecule has the id {name!r}")
        draw_graph(record, spec, draw)


def _separation(
    files: list[str],
    tables: list[str] | None,
    models: list[str] | None,
    seeds: int | None,
    depth: int,
    tolerance: float,
    output: Path,
) -> None:
    from schnetpack_egen.data.intake import Intake
    from schnetpack_egen.data.settings import DataSettings
    from schnetpack_egen.expressivity.experiments import TABLES, own_pair
    from schnetpack_egen.reports.separation import markdown_table, plot_table

    if files:
        settings = DataSettings(group_by_name=False)
        points = [
            e.record.points
            for file in files
            for e in islice(Intake(settings).entries(settings.open(file)), 3)
        ]
        if len(points) != 2:
            raise InputError(f"{' and '.join(files)}: expected exactly two structures")
        experiments = {"pair": own_pair(points[0], points[1], depth, tolerance)}
    else:
        experiments = {f"table-{name}": TABLES[name]() for name in tables or TABLES}
    for name, experiment in experiments.items():
        results = experiment.run((3 if files else 10) if seeds is None else seeds, models)
        print(markdown_table(experiment.title, results), flush=True)
        output.mkdir(parents=True, exist_ok=True)
        results.to_csv(output / f"{name}.csv", index=False)
        plot_table(experiment.title, results, output / f"{name}.png")
    if files:
        for model, rows in results[results["column"] != "control"].groupby("model", sort=False):
            graphs = "; ".join(rows["column"][(rows["mean"] >= 95) & (rows["limit"] == 100)])
            print(f"{model} separates them on: {graphs or 'no graph'}")
    print(f"Tables and plots are in {output}")
