"""Each suite's figures as Markdown."""

import json
import statistics
from collections.abc import Callable, Iterable, Sequence
from importlib.resources import files

from benchmarks.processes import GIB
from benchmarks.suites import ORDINARY, SCALE, Figures, Results

CEILINGS = json.loads((files("benchmarks.yardstick") / "round_ceilings.json").read_text())
SYSTEMS = {"spu": "SPU", "ours": "spu-kernels"}


def _short(value: float) -> str:
    """Three significant digits, without an exponent."""
    return f"{float(f'{value:.3g}'):,g}"


def _megabytes(count: float) -> str:
    return _short(count / 1e6)


def _mebibytes(count: float) -> str:
    return f"{count / 2**20:,.0f}"


COMPARED: dict[str, tuple[str, Callable[[float], str]]] = {
    "rounds": ("Rounds", "{:,}".format),
    "bytes": ("MB", _megabytes),
    "loopback_s": ("Seconds on loopback", _short),
    "wan_s": ("Seconds at 20 ms, 100 Mbit/s", _short),
}


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---", *["--:"] * (len(header) - 1)], *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _errors(row: dict[str, Figures]) -> str:
    return " → ".join(f"{figures['error']:.2g}{'' if figures['right'] else ' ✗'}" for figures in row.values())


def gains(results: Results, key: str) -> dict[str, float]:
    """SPU's figure over ours, for each program."""
    return {name: row["spu"][key] / row["ours"][key] for name, row in results.items()}


def _side_by_side(row: dict[str, Figures], key: str, show: Callable[[float], str]) -> str:
    text = " → ".join(show(figures[key]) for figures in row.values())
    return f"**{text}**" if len(row) > 1 and row["ours"][key] > row["spu"][key] else text


def _summary(results: Results) -> str:
    rows = []
    for key, (title, _) in COMPARED.items():
        gain = gains(results, key)
        ends = [
            f"{_short(gain[name])}× (`{name}`)" for name in (min(gain, key=gain.get), max(gain, key=gain.get))
        ]
        rows.append([title, f"{_short(statistics.median(gain.values()))}×", *ends])
    return _table(["SPU's figure over ours", "Median", "Least", "Most"], rows)


def _medians(results: Results) -> str:
    ordinary = {name: row for name, row in results.items() if name in ORDINARY}
    online = {name: row | {"ours": row["ours"]["prepared"]} for name, row in ordinary.items()}
    rows = [
        [
            label.format(len(some)),
            *(f"{_short(statistics.median(gains(some, key).values()))}×" for key in COMPARED),
        ]
        for label, some in (
            ("All {}, nothing prepared", results),
            ("The {} ordinary ones, nothing prepared", ordinary),
            ("The {} ordinary ones, prepared: the online part alone", online),
        )
        if some
    ]
    return _table(["Median of SPU's figure over ours", *(title for title, _ in COMPARED.values())], rows)


def _prepared(results: Results) -> str:
    ahead = {"ahead_bytes": _megabytes, "ahead_s": _short, "ahead_wan_s": _short}
    rows = [
        [
            f"`{name}`",
            *(show(figures[key]) for key, (_, show) in COMPARED.items()),
            *(show(figures[key]) for key, show in ahead.items()),
            _errors({"ours": figures}),
        ]
        for name, row in results.items()
        if (figures := row.get("ours", {}).get("prepared"))
    ]
    online = (f"Online: {title}" if key == "rounds" else title for key, (title, _) in COMPARED.items())
    header = [
        "Prepared",
        *online,
        "Ahead: MB",
        "Seconds on loopback",
        "Seconds at 20 ms, 100 Mbit/s",
        "Largest error",
    ]
    return _table(header, rows) if rows else ""


def _prediction(row: dict[str, Figures]) -> str:
    return f"{row['ours']['predicted_s'] / row['ours']['wan_s']:.0%}" if "ours" in row else ""


def workloads(results: Results) -> str:
    speed, resources = [], []
    for name, row in results.items():
        rounds, *others = (_side_by_side(row, key, show) for key, (_, show) in COMPARED.items())
        speed.append([f"`{name}`", rounds, str(CEILINGS[name]), *others, _prediction(row)])
        compiling = _side_by_side(row, "compile_s", "{:.2f}".format)
        resources.append([f"`{name}`", compiling, _side_by_side(row, "memory", _mebibytes), _errors(row)])
    rounds, *others = (title for title, _ in COMPARED.values())
    systems = next(iter(results.values()))
    idle = {each: statistics.median(row[each]["idle_memory"] for row in results.values()) for each in systems}
    parts = [
        _table(["Workload", rounds, "Our ceiling", *others, "Of which `sk.cost` predicts"], speed),
        _prepared(results),
        _table(["Workload", "Seconds to compile", "Peak MiB a party", "Largest error"], resources),
        f"Peak memory is on top of an idle party's {' → '.join(map(_mebibytes, idle.values()))} MiB.",
    ]
    return "\n\n".join(filter(None, [_medians(results), *parts] if len(systems) > 1 else parts))


def floats(results: Results) -> str:
    def whole(figures: Figures) -> Figures:
        size = figures["bytes"] + figures["input_bytes"] + figures["reveal_bytes"]
        return {"rounds": figures["rounds"] + figures["boundary_rounds"], "bytes": size}

    def reveal(figures: Figures | None) -> str:
        return f"{figures['reveal_bytes'] / figures['results']:,.0f}" if figures else ""

    ends = {name: {system: whole(x) for system, x in row.items()} for name, row in results.items()}
    keys, titles = list(COMPARED)[:2], [title for title, _ in COMPARED.values()]
    runs = [
        [f"`{name}`", *(_side_by_side(row, key, show) for key, (_, show) in COMPARED.items()), _errors(row)]
        for name, row in results.items()
    ]
    wholes = [
        [
            f"`{name}`",
            *(_side_by_side(row, key, COMPARED[key][1]) for key in keys),
            reveal(results[name].get("ours")),
        ]
        for name, row in ends.items()
    ]
    parts = [
        _table(["Workload", *titles, "Largest error"], runs),
        _table(["From input to reveal", *titles[:2], "Our reveal: bytes for each result"], wholes),
    ]
    if len(next(iter(results.values()))) > 1 and (ordinary := [x for x in results if x in ORDINARY]):
        medians = [
            [
                label,
                *(
                    f"{_short(statistics.median(gains(some, key)[x] for x in ordinary))}×"
                    if key in own
                    else ""
                    for key in COMPARED
                ),
            ]
            for label, some, own in (("The run", results, COMPARED), ("From input to reveal", ends, keys))
        ]
        parts.insert(
            0,
            _table(
                [f"Median of SPU's figure over ours, on the {len(ordinary)} ordinary ones", *titles], medians
            ),
        )
    return "\n\n".join(parts)


def two_party(results: Results) -> str:
    def line(name: str, row: dict[str, Figures]) -> list[str]:
        compared = (_side_by_side(row, key, show) for key, (_, show) in COMPARED.items())
        return [f"`{name}`", *compared, _side_by_side(row, "memory", _mebibytes), _errors(row)]

    header = ["Workload", *(title for title, _ in COMPARED.values()), "Peak MiB a party", "Largest error"]
    table, rows = _table(header, map(line, results, results.values())), results.values()
    if len(next(iter(rows))) == 1:
        return table
    seconds, size = (max(row["ours"][key] for row in rows) for key in ("set_up_s", "set_up_bytes"))
    extra = statistics.median(row["spu"]["first_s"] - row["spu"]["loopback_s"] for row in rows)
    set_up = (
        f"Connecting and setting up took our parties at most {_short(seconds)} s and {_megabytes(size)} MB. "
        f"Cheetah sets up in its first run, which took a median of {_short(extra)} s longer than the next."
    )
    return "\n\n".join([_summary(results), table, set_up])


def simulator(results: Results) -> str:
    def line(name: str, row: dict[str, Figures]) -> list[str]:
        gain = f"{_short(gains(results, 'seconds')[name])}×" if len(row) > 1 else ""
        return [
            f"`{name}`",
            _side_by_side(row, "seconds", _short),
            gain,
            _errors(row),
        ]

    return _table(["Workload", "Seconds", "Speed-up", "Largest error"], map(line, results, results.values()))


def _growth(results: Results, change: str) -> str:
    """For suites whose two columns are both ours."""
    rows = []
    for name, row in results.items():
        before, after = row.values()
        rows.append([f"`{name}`"])
        for key, show in (("loopback_s", _short), ("memory", _mebibytes)):
            rows[-1] += [
                f"{show(before[key])} → {show(after[key])}",
                f"{after[key] / max(before[key], 1e-9):.1f}×",
            ]
        rows[-1].append(_errors(row))
    return _table(
        [f"Workload, {change}", "Seconds", "Growth", "Peak MiB a party", "Growth", "Largest error"], rows
    )


def scaling(results: Results) -> str:
    return _growth(results, f"size 1 → {SCALE}")


def rings(results: Results) -> str:
    return _growth(results, "64 → 128 bits")


def pretrained(results: Results) -> str:
    def cells(figures: Figures) -> list[str]:
        if "failure" in figures:
            return [""] * 5 + [figures["failure"]]
        return [
            f"{figures['rounds']:,}",
            _megabytes(figures["bytes"]),
            _short(figures["loopback_s"]),
            _short(figures["compile_s"]),
            f"{figures['total_memory'] / GIB:.1f}",
            "yes" if figures["right"] else "no",
        ]

    header = [
        "Model and system",
        "Rounds",
        "MB",
        "Seconds",
        "Seconds to compile",
        "Peak GiB in all",
        "JAX's answer",
    ]
    rows = (
        [f"`{name}`, {SYSTEMS.get(system, 'spu-kernels in floats')}", *cells(row[system])]
        for name, row in results.items()
        for system in row
    )
    return _table(header, rows)
