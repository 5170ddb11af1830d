"""AWS calls for each message, and the drain's peak memory against the size of the backlog."""

from benchmarks.harness import measure_drain, real_time_world

KIB = 1024


def measure(messages: int, size: int, *, returning: bool = False) -> tuple[float, float]:
    with real_time_world() as world:
        world.orders()
        world.fail_all(f"{n:08d}".ljust(size, "x") for n in range(messages))
        if returning:
            measure_drain(world)
            world.fail_all(message["Body"] for message in world.take())
        world.aws.calls.clear()
        run = measure_drain(world)
        assert run.totals["redriven"] == messages, run.totals
        return world.aws.calls.total() / messages, run.peak_mib


def main() -> None:
    cases = {
        "1,000 of 1 KiB": measure(1000, KIB),
        "10,000 of 1 KiB": measure(10_000, KIB),
        "1,000 of 1 KiB, back without a stamp": measure(1000, KIB, returning=True),
        "100 of 1 MiB": measure(100, KIB * KIB),
    }
    print(f"{'Messages redriven':<40}{'calls each':>12}{'peak MiB':>10}")
    for name, (calls, peak) in cases.items():
        print(f"{name:<40}{calls:>12.3f}{peak:>10.0f}")
    growth = cases["10,000 of 1 KiB"][1] / cases["1,000 of 1 KiB"][1]
    print(f"Peak memory at 10,000 against 1,000: {growth:.2f} times")


if __name__ == "__main__":
    main()
