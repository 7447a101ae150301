"""Trees from cotengrust, which is quick to import and to run."""

import math

import cotengrust

from optimizer._planner.contraction.trees import Network, Tree, tree_of_pairs


class Cotengrust:
    """A network as cotengrust takes it, with one character for each index."""

    def __init__(self, network: Network) -> None:
        names = {index: chr(0xE000 + index) for index in frozenset().union(*network.tensors)}
        self._network = network
        self._inputs = [[names[index] for index in tensor] for tensor in network.tensors]
        self._output = [name for index, name in names.items() if index in network.output]
        self._sizes = {name: network.sizes[index] for index, name in names.items()}

    def optimal(self) -> Tree | None:
        """The fewest multiply-adds, unless counting them could overflow cotengrust's single precision."""
        if math.prod(self._sizes.values()) > 1e30:
            return None
        pairs = cotengrust.optimize_optimal(self._inputs, self._output, self._sizes, use_ssa=True)
        return tree_of_pairs(self._network, pairs)

    def greedy(self) -> Tree:
        pairs = cotengrust.optimize_greedy(self._inputs, self._output, self._sizes, use_ssa=True)
        return tree_of_pairs(self._network, pairs)

    def random_greedy(self, trials: int, seed: int) -> Tree:
        """The best of some trials with perturbed scores (Gray and Kourtis, Quantum 5, 410)."""
        pairs, _ = cotengrust.optimize_random_greedy_track_flops(
            self._inputs, self._output, self._sizes, trials, seed=seed, use_ssa=True
        )
        return tree_of_pairs(self._network, pairs)
