import argparse
import resource
import tempfile
from pathlib import Path

from . import creates, direct, gateway, report, resources, webhook
from .load import Figures, Plan
from .site import Site

ON_A_SITE = {
    "webhook": webhook.measure,
    "creates": creates.measure,
    "direct": direct.measure,
}
PARTS = ["gateway", *ON_A_SITE, "resources"]


def main() -> None:
    parser = argparse.ArgumentParser("hack/bench", description="Measures sandgate and its peers.")
    parser.add_argument("--only", action="append", choices=PARTS, help="may be repeated")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--seconds", type=int, default=1, help="of load, each round and subject")
    parser.add_argument("--scale", type=float, default=1, help="of every count, for a trial run")
    parser.add_argument("--chart", type=Path, metavar="SVG", help="also draws the comparisons")
    args = parser.parse_args()
    parts = args.only or PARTS
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))

    figures: Figures = {}
    with tempfile.TemporaryDirectory(prefix="sandgate-bench-") as directory:
        plan = Plan(Path(directory), args.rounds, args.seconds, args.scale)
        if "gateway" in parts:
            print("gateway", flush=True)
            figures |= gateway.measure(plan)
        if chosen := [name for name in ON_A_SITE if name in parts]:
            with Site(plan) as site:
                for name in chosen:
                    print(name, flush=True)
                    figures |= ON_A_SITE[name](site)
        if "resources" in parts:
            figures |= resources.measure(plan)
    if args.scale != 1:
        print(f"\nEvery count below was multiplied by {args.scale}.")
    print(f"\n{report.table(figures)}")
    if args.chart:
        args.chart.write_text(report.chart(figures))


main()
