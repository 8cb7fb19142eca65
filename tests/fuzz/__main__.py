"""The command line of `hack/fuzz`."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["nodeplugin", "yaml"]):
    from tests.fuzz.targets import SEEDS

TARGETS = {target.__name__: target for target in SEEDS}


def fuzz(name, seconds):
    """Fuzz one target until libFuzzer ends the process.

    A slow input or a large allocation counts as a finding.
    """
    corpus = Path(tempfile.mkdtemp(prefix="corpus-"))
    for number, seed in enumerate(SEEDS[TARGETS[name]]):
        (corpus / str(number)).write_bytes(seed)
    limits = [f"-max_total_time={seconds}", "-timeout=5", "-rss_limit_mb=500", "-verbosity=0"]
    output = ["-print_final_stats=1", f"-artifact_prefix={corpus}/"]
    atheris.Setup([sys.argv[0], str(corpus), *limits, *output], TARGETS[name])
    atheris.Fuzz()


parser = argparse.ArgumentParser(prog="hack/fuzz", description="Fuzz our parsers with atheris.")
parser.add_argument("target", nargs="?", choices=TARGETS, help="each in turn by default")
parser.add_argument("--seconds", type=int, default=60, help="for each target (60)")
args = parser.parse_args()
if args.target:
    print(f"== {args.target}", flush=True)
    fuzz(args.target, args.seconds)
command = [sys.executable, "-m", __package__, f"--seconds={args.seconds}"]
sys.exit(max(subprocess.run([*command, name]).returncode != 0 for name in TARGETS))
