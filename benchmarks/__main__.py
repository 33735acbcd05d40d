"""Run the chosen suites and print what they find."""

import argparse
import platform
import sys
import traceback
from importlib.metadata import version

import cpuinfo
import msgspec

from benchmarks.networks import MissingInputError
from benchmarks.results import Results, Row, markdown
from benchmarks.suites import SUITES
from benchmarks.suites.suite import Settings
from falconet.compiler.targets import choose_target
from falconet.runtime.threads import default_threads

PACKAGES = ("falconet", "onnxruntime", "openvino", "nncf", "ai-edge-litert", "ncnn")


def main() -> int:
    networks = sorted({name for suite in SUITES.values() for name in suite.networks})
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("--suite", nargs="+", choices=SUITES, default=list(SUITES))
    parser.add_argument("--network", nargs="+", choices=networks, default=networks)
    parser.add_argument("--threads", type=int, default=1, help="for every engine (default: 1)")
    parser.add_argument("--rounds", type=int, default=7, help="turns for each engine (default: 7)")
    parser.add_argument("--json", action="store_true", help="print JSON instead of Markdown")
    asked = parser.parse_args()
    if min(asked.threads, asked.rounds) < 1:
        parser.error("--threads and --rounds must be 1 or more")
    jobs = [(s, name) for s in asked.suite for name in SUITES[s].networks if name in asked.network]
    if not jobs:
        parser.error("none of those suites covers any of those networks")

    results, failed = Results(_machine()), False
    for suite, name in jobs:
        print(f"{suite}: {name}", file=sys.stderr)
        try:
            for finding in SUITES[suite].run(name, Settings(suite, asked.threads, asked.rounds)):
                if isinstance(finding, Row):
                    results.rows.append(finding)
                else:
                    results.timings.append(finding)
        except MissingInputError as reason:
            results.not_run.append(f"{suite} of {name}: {reason}")
        except Exception as error:  # One failure should not cost the rest of a long run.
            traceback.print_exc()
            results.not_run.append(f"{suite} of {name} failed: {error}")
            failed = True
    print(msgspec.json.encode(results).decode() if asked.json else markdown(results))
    return int(failed)


def _machine() -> dict[str, str]:
    cpu = cpuinfo.get_cpu_info()
    model = "".join(f", {key} {cpu[key]}" for key in ("family", "model") if key in cpu)
    return {
        "CPU": f"{cpu.get('brand_raw', cpu['arch'])}{model}, {default_threads()} cores",
        "Falconet's target": choose_target().name,
        "system": f"{platform.system()} {platform.machine()}, Python {platform.python_version()}",
        "packages": ", ".join(f"{name} {version(name)}" for name in PACKAGES),
    }


if __name__ == "__main__":
    sys.exit(main())
