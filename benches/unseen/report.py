"""Lists the rows, the worst first, and sums them up."""

import statistics
from collections.abc import Callable, Iterator, Sequence

from unseen.case import Bound
from unseen.measure import Row
from unseen.peer import LIKE_FOR_LIKE

# A launch with less than this share of the time is left out of a profile.
LEAST_SHARE = 0.015


def ours_us(row: Row, label: str) -> float:
    return float(row.reports[label]["time_us"])


def best_peer_us(row: Row) -> float:
    return min(time_us for name, time_us in row.peer_us.items() if name in ("eager", "compiled"))


def valid(rows: Sequence[Row], *labels: str) -> list[Row]:
    """Those whose outputs were found right."""
    sides = {"PyTorch", *labels}
    return [row for row in rows if set(labels) <= set(row.reports) and not sides & set(row.failures)]


def profile(row: Row, label: str) -> Iterator[str]:
    for kernel in row.reports[label]["summary"]:
        if (kernel["share_of_time"] or 0) >= LEAST_SHARE:
            rates = f"{kernel['gb_per_s'] or 0:.0f} GB/s, {(kernel['gflop_per_s'] or 0) / 1000:.0f} TFLOP/s"
            work = f"{kernel['part']} {', '.join(kernel['computes'][:6])}: {' '.join(kernel['shapes'])}".strip()
            yield f"        {kernel['time_us']:.1f} us, {kernel['launches']} x {kernel['name']}, {rates}, {work}"
    if solutions := {f"{gemm['route']} {gemm['solution']}" for gemm in row.reports[label]["gemms"]}:
        yield f"        routes: {', '.join(sorted(solutions))}"
    if tuning_ms := row.reports[label].get("tuning_ms"):
        yield f"        the first run's races took {tuning_ms:.0f} ms"


def listing(rows: Sequence[Row], label: str, has_profiles: bool) -> Iterator[str]:
    yield f"\n{label}: speed-up, share of the hardware's limit, microseconds, seconds to compile"
    for row in sorted(valid(rows, label), key=lambda row: best_peer_us(row) / ours_us(row, label)):
        time_us, compile_s = ours_us(row, label), row.reports[label]["compile_ms"] / 1000
        share = f"{row.least_us / time_us:.0%}" if row.least_us else ""
        peers = ", ".join(f"{name} {peer_us:.1f}" for name, peer_us in row.peer_us.items())
        figures = f"{best_peer_us(row) / time_us:5.2f} {share:>4} {time_us:9.1f} {compile_s:5.1f}"
        yield f"{figures}  {row.name} ({peers})  {row.description}"
        if has_profiles:
            yield from profile(row, label)


def spread(title: str, rows: Sequence[Row], ratio: Callable[[Row], float]) -> Iterator[str]:
    if rows:
        ratios, worst = [ratio(row) for row in rows], min(rows, key=ratio)
        middle = f"geometric mean {statistics.geometric_mean(ratios):.2f}, median {statistics.median(ratios):.2f}"
        yield f"  {title} ({len(rows)}): {middle}, worst {ratio(worst):.2f} ({worst.name})"


def beside_setting(name: str, rows: Sequence[Row], label: str) -> Iterator[str]:
    timed = [row for row in rows if name in row.peer_us]
    return spread(f"    beside {name}", timed, lambda row: row.peer_us[name] / ours_us(row, label))


def summary(rows: Sequence[Row], label: str, first_label: str) -> Iterator[str]:
    def speed_up(row: Row) -> float:
        return best_peer_us(row) / ours_us(row, label)

    yield f"\n{label}"
    models = [row for row in valid(rows, label) if row.is_model]
    kernels = [row for row in valid(rows, label) if not row.is_model]
    for title, group in ("kernels", kernels), ("models", models):
        yield from spread(f"{title}, beside PyTorch", group, speed_up)
        if label != first_label:
            both = valid(group, first_label)
            yield from spread(
                f"{title}, beside {first_label}", both, lambda row: ours_us(row, first_label) / ours_us(row, label)
            )
    for bound in Bound:
        group = [row for row in kernels if row.bound is bound]
        yield from spread(f"{bound.value} kernels, beside PyTorch", group, speed_up)
        if bound is Bound.MEMORY:
            yield from spread("    as a share of the floor", group, lambda row: row.least_us / ours_us(row, label))
        if bound in LIKE_FOR_LIKE:
            yield from beside_setting(LIKE_FOR_LIKE[bound][0], group, label)


def lines(rows: Sequence[Row], labels: Sequence[str], has_profiles: bool) -> Iterator[str]:
    for label in labels:
        yield from listing(rows, label, has_profiles)
    for label in labels:
        yield from summary(rows, label, labels[0])
    for row in rows:
        for side, failure in row.failures.items():
            yield f"FAILED {row.name}, {side}: {failure[:600]}  {row.description}"
