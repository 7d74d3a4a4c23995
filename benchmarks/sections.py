"""The sections of a run, and the choice of their tasks."""

from importlib import import_module

from benchmarks.tasks import Placed, Tier

# Each is a module with a function `tasks`, and a table of the report.
TITLES = {
    "rates": "The machine's rates",
    "speed": "Speed",
    "costs": "Relative costs",
    "programs": "Whole programs",
    "throughput": "Studies on the device",
    "agreement": "The device against the CPU",
    "suite": "Tests",
    "accuracy": "Accuracy",
    "trust": "Trust in the default method",
    "sea_trial": "The simulated sea trial",
}
TIMED = {"rates", "speed", "costs", "programs", "throughput"}
# The longest untimed tasks start first, so that the cores end together.
ON_CPU = ("speed", "costs", "programs", "trust", "sea_trial", "accuracy")
# A run on a GPU has a time limit, so what matters most comes first.
ON_GPU = ("throughput", "agreement", "suite", "accuracy", "speed", "costs")


def choose(section: str, only: str, tier: Tier) -> list[Placed]:
    """The section's tasks, up to this tier, whose names hold `only`."""
    chosen = []
    for place, task in enumerate(import_module(f"benchmarks.{section}").tasks()):
        if task.filters and only:
            # Under its own name, some of its rows would pass for all of them.
            task = task._replace(name=f"{task.name}: {only}")
        if task.tier <= tier and only in task.name:
            chosen.append(Placed(section, place, task))
    return chosen
