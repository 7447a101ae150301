"""The kinds of measurement. A suite is a function that fills in a run's report."""

from optimizer._bench.suites import estimates, networks, planning, regret

SUITES = {
    "estimates": estimates.measure,
    "regret": regret.measure,
    "networks": networks.measure,
    "planning": planning.measure,
}
