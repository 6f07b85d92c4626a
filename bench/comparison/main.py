"""Turns a command line into comparisons."""

import argparse
import json
from collections.abc import Iterable
from fnmatch import fnmatchcase
from itertools import product

from .contest import choose_rivals, run_rounds, screen, tell
from .contestant import Contestant, Sample
from .environment import Environment
from .exports import Exports
from .measures import MEASURES, Measure
from .options import parse_options
from .ours import IndependentJobs, LacksBf16, Lockstep
from .peers import VARIANTS, Peer
from .results import Comparison, Results, describe_software
from .tables import report, summarize
from .workloads import Job


def matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)


def tasks_of(options: argparse.Namespace) -> list[tuple[Measure, Job]]:
    jobs = [
        Job(model, options.ranks, 1, options.device, precision)
        for precision, model in product(options.precision, options.models)
    ]
    return [
        (MEASURES[name], MEASURES[name].adapt(job)) for name, job in product(options.measure, jobs)
    ]


def environment_of(options: argparse.Namespace, name: str) -> Environment:
    return Environment(name, options.envs, options.python)


def peers_of(options: argparse.Namespace, measure: Measure, job: Job) -> list[Contestant]:
    return [
        Peer(variant, environment_of(options, variant.environment_for(job)), options.timeout)
        for variant in VARIANTS
        if variant.suits(job)
        and matches(variant.name, measure.rivals)
        and matches(variant.name, options.peers)
    ]


def screen_all(options: argparse.Namespace, results: Results) -> bool:
    outcomes = [
        screen(results, measure, job, peers_of(options, measure, job), anew=True)
        for measure, job in tasks_of(options)
    ]
    return all(isinstance(each, Sample) for by_peer in outcomes for each in by_peer.values())


def compare_all(options: argparse.Namespace, results: Results) -> list[Comparison]:
    versions = describe_software(options.train_app)
    folder = results.path.absolute().with_suffix(".exports")
    exports = Exports(folder, environment_of(options, "imported"), options.timeout)
    ours = Lockstep(options.train_app, exports, options.timeout)
    ideal = IndependentJobs(options.train_app, exports, options.timeout)
    comparisons = []
    for measure, job in tasks_of(options):
        comparison = Comparison(measure.name, job, versions, options.rounds)
        candidates = [ideal] if ideal.name in measure.rivals else peers_of(options, measure, job)
        if not candidates:
            comparison.failures["--peers"] = "none of them suits this model, precision and measure"
        rivals = choose_rivals(results, comparison, candidates, options.rivals, options.within)
        run_rounds(results, comparison, ours, rivals, options.seconds)
        comparisons.append(comparison)
    return comparisons


def main(arguments: list[str]) -> int:
    """Returns 1 if a figure that was asked for is missing."""
    options, results = parse_options(arguments)
    comparisons: list[Comparison] = []
    try:
        if options.report:
            comparisons, complete = list(results.comparisons.values()), True
        elif options.screen:
            complete = screen_all(options, results)
        else:
            comparisons = compare_all(options, results)
            complete = all(comparison.is_complete() for comparison in comparisons)
    except KeyboardInterrupt:
        tell("interrupted")
        complete = False
    except LacksBf16 as cause:
        tell(f"stopped: {cause}")
        complete = False
    tell(f"the results are in {results.path}")
    summaries = [summary._asdict() for each in comparisons for summary in summarize(each)]
    print(json.dumps(summaries) if options.json else report(results))
    return 0 if complete else 1
