"""Lloyd's algorithm. Each round builds the same two programs again, so only the first is planned and compiled."""

import numpy as np

import optimizer


def k_means(points: np.ndarray, centres: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The centres once no point changes its own, and each point's. A centre without points stays where it is."""
    X, numbers, chosen = optimizer.lazy(points), np.arange(len(centres)), None
    while True:
        distances = ((X[:, None] - centres[None]) ** 2).sum(axis=2)
        before, chosen = chosen, optimizer.compute(distances.argmin(axis=1))
        if np.array_equal(before, chosen):
            return centres, chosen
        members = optimizer.lazy(chosen)[:, None] == numbers
        sizes = members.sum(axis=0)[:, None]
        centres = optimizer.compute(np.where(sizes > 0, members.T @ X / sizes, centres))


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    truth = 10 * rng.normal(size=(64, 8))
    labels = rng.integers(len(truth), size=50_000)
    points = truth[labels] + rng.normal(size=(len(labels), 8))
    centres, chosen = k_means(points, truth + rng.normal(size=truth.shape))
    print(f"{np.mean(chosen == labels):.1%} of the points are with the centre that they were drawn around")
    assert np.abs(centres - truth).max() < 0.2
