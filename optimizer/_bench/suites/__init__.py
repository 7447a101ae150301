"""The kinds of measurement. A suite is a function that fills in a run's report."""

from optimizer._bench.suites import (
    estimates,
    first_answer,
    layouts,
    marginals,
    networks,
    overhead,
    planning,
    programs,
    regret,
    release,
    scaling,
    threads,
    workloads,
)

SUITES = {
    "workloads": workloads.measure,
    "layouts": layouts.measure,
    "estimates": estimates.measure,
    "regret": regret.measure,
    "networks": networks.measure,
    "marginals": marginals.measure,
    "planning": planning.measure,
    "overhead": overhead.measure,
    "first-answer": first_answer.measure,
    "first-call": first_answer.measure,  # its earlier name
    "threads": threads.measure,
    "scaling": scaling.measure,
    "programs": programs.measure,
    "program-memory": programs.measure_memory,
    "release": release.measure,
}
