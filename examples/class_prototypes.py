"""Classify images by their divergence from one 10-component prototype per class.

Zhang, Zhang and Chen (2023) did this with hand gestures. Here the images are the 8 × 8 handwritten digits
that come with scikit-learn (Alpaydin and Kaynak, UCI). Run: python examples/class_prototypes.py [FIGURE.png]
"""

import sys
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from sklearn.datasets import load_digits
from sklearn.model_selection import StratifiedKFold

import gmtrack as gt

COSTS = ["kl", "ise", "cs", "w2"]
ORDER = 10
PIXEL_COVARIANCE = 0.25 * np.eye(2)  # a standard deviation of half a pixel, so that adjacent pixels overlap


def convert_to_mixture(image):
    """Return `image` as a density: one component per nonzero pixel, reduced to `ORDER`."""
    rows, columns = np.nonzero(image)
    pixels = gt.GaussianMixture(
        image[rows, columns], np.c_[columns, 7 - rows], [PIXEL_COVARIANCE] * len(rows)
    )
    return gt.reducers.CTD(ORDER)(pixels)


def pool_by_class(mixtures, labels, train_indices):
    """Return one mixture per digit, which pools the `mixtures` at `train_indices` that have its label."""
    groups = ([mixtures[n] for n in train_indices if labels[n] == digit] for digit in range(10))
    return [gt.fusion.linear_mixture(group, np.ones(len(group)), lambda mixture: mixture) for group in groups]


def find_nearest(divergence, image, prototypes):
    """Return the index in `prototypes` that minimizes `divergence(image, prototype)`."""
    return np.argmin([divergence(image, prototype) for prototype in prototypes])


def cross_validate(image_count=None, fold_count=5):
    """Return each fold's accuracy by reduction cost and divergence, and the last fold's prototypes."""
    digits = load_digits()
    images = digits.images[:image_count]
    labels = digits.target[:image_count]
    mixtures = [convert_to_mixture(image) for image in images]
    rows = []
    for train, test in StratifiedKFold(fold_count, shuffle=True, random_state=0).split(images, labels):
        classes = pool_by_class(mixtures, labels, train)
        prototypes = {cost: [gt.reducers.CTD(ORDER, cost)(pool) for pool in classes] for cost in COSTS}
        for cost in COSTS:
            for name, divergence in [
                ("ctd", partial(gt.divergences.ctd, cost=cost)),
                ("ise", gt.divergences.ise),
            ]:
                is_correct = [
                    find_nearest(divergence, mixtures[n], prototypes[cost]) == labels[n] for n in test
                ]
                rows.append((cost, name, np.mean(is_correct)))
        mean_images = [images[train][labels[train] == digit].mean(axis=0) for digit in range(10)]
        is_correct = [
            find_nearest(lambda a, b: np.linalg.norm(a - b), images[n], mean_images) == labels[n]
            for n in test
        ]
        rows.append(("mean image", "euclidean", np.mean(is_correct)))
    return pd.DataFrame(rows, columns=["prototype", "divergence", "accuracy"]), prototypes


def plot_prototypes(prototypes):
    """Return a figure with one row of `prototypes` for each cost."""
    figure = Figure(figsize=(9, 4.2), layout="constrained")
    grid = np.stack(np.meshgrid(np.linspace(-0.5, 7.5, 48), np.linspace(-1, 8, 54)), axis=-1)
    for axes, (cost, mixtures) in zip(figure.subplots(len(prototypes), 10), prototypes.items(), strict=True):
        for ax, mixture in zip(axes, mixtures, strict=True):
            ax.contourf(mixture.pdf(grid), levels=8, cmap="Blues")
            ax.set(xticks=[], yticks=[])
        axes[0].set_ylabel(cost)
    figure.suptitle("Prototypes of ten components, by the cost of the reduction")
    return figure


if __name__ == "__main__":
    results, last_prototypes = cross_validate()
    print(results.groupby(["prototype", "divergence"], sort=False)["accuracy"].agg(["mean", "sem"]).round(3))
    plot_prototypes(last_prototypes).savefig(sys.argv[1] if sys.argv[1:] else "class-prototypes.png", dpi=130)
