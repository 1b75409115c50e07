"""Fit the confidence's logistic regressions to the files of `mine_candidates`."""

import argparse
import json
from pathlib import Path

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from monitor.arrays import BoolArray, FloatArray
from monitor.detection.confidence import ALIGNMENT_FEATURES, CONFIDENCE_FEATURES, WEIGHTS_PATH
from verifier_training.pairs import Label

# The synthetic scenes' class proportions are arbitrary. These four values adapt them to real
# images, and were chosen on the validation sets.
VARIANT_LOG_PRIOR = 2.0  # variants are rarer than in the scenes
UNRELATED_LOG_PRIOR = 0.7
# The verifier is more reliable on synthetic scenes than on real ones, so the fit overrates it.
# The model against unrelated content is averaged with the one that does not use the verifier.
PRELIMINARY_FRACTION = 0.5
SIZE_EXPONENT = 2.0  # a real image has size**-2 times as many positions for a false candidate

# A negative above this is left out of a second fit: random designs sometimes coincide.
MAX_NEGATIVE_LOG_ODDS = 3.0
# The features are correlated, so an unconstrained fit gives some of them an implausible sign.
NEGATIVE_FEATURES = {
    "out_of_bounds_fraction",
    "occluded_fraction",
    "is_mirrored",
    "log_anisotropy",
    "missing_colour",
    "is_inverted",
}
UNRELATED_L2_PENALTY, VARIANT_L2_PENALTY = 25.0, 2.0  # on the weights of standardized features
VARIANT_FEATURES = ("against_variant",)  # the scenes have too few variants to fit more


def fit_model(
    features: FloatArray,
    is_match: BoolArray,
    sample_weights: FloatArray,
    names: tuple[str, ...],
    l2_penalty: float,
) -> dict[str, float]:
    """Fit sign-constrained weights to the columns `names`; the other features get a weight of 0."""
    features = features[:, [CONFIDENCE_FEATURES.index(name) for name in names]]
    mean, std = features.mean(axis=0), features.std(axis=0) + 1e-9
    inputs = np.c_[(features - mean) / std, np.ones(len(features))]
    bounds = [(None, 0) if name in NEGATIVE_FEATURES else (0, None) for name in names]
    penalties = np.r_[np.full(len(names), l2_penalty), 0]

    def compute_loss(weights: FloatArray, row_weights: FloatArray) -> tuple[float, FloatArray]:
        log_odds = inputs @ weights
        loss = row_weights @ (np.logaddexp(0, log_odds) - is_match * log_odds)
        gradient = inputs.T @ (row_weights * (expit(log_odds) - is_match))
        return loss + penalties @ weights**2 / 2, gradient + penalties * weights

    weights = np.zeros(len(names) + 1)
    for _ in range(2):
        row_weights = sample_weights * (is_match | (inputs @ weights < MAX_NEGATIVE_LOG_ODDS))
        weights = minimize(
            compute_loss, weights, (row_weights,), jac=True, bounds=[*bounds, (None, None)]
        ).x
    slopes = weights[:-1] / std
    fitted = dict(zip(names, slopes, strict=True)) | {"bias": weights[-1] - slopes @ mean}
    return dict.fromkeys(CONFIDENCE_FEATURES, 0.0) | fitted


def fit_models(paths: list[Path]) -> dict[str, dict[str, float]]:
    files = [np.load(path) for path in paths]
    features, labels = (np.concatenate([f[name] for f in files]) for name in ("features", "labels"))
    is_match = labels == Label.MATCH
    log_sizes = features[:, CONFIDENCE_FEATURES.index("log_size")]
    weights = np.where(labels == Label.UNRELATED, np.exp(-SIZE_EXPONENT * log_sizes), 1)
    unrelated = Label.UNRELATED, UNRELATED_L2_PENALTY, UNRELATED_LOG_PRIOR
    variant = Label.VARIANT, VARIANT_L2_PENALTY, VARIANT_LOG_PRIOR
    models = {}
    for name, feature_names, (negative_label, l2_penalty, log_prior) in (
        ("preliminary", ALIGNMENT_FEATURES, unrelated),
        ("unrelated", CONFIDENCE_FEATURES, unrelated),
        ("variant", VARIANT_FEATURES, variant),
    ):
        rows = is_match | (labels == negative_label)
        model = fit_model(features[rows], is_match[rows], weights[rows], feature_names, l2_penalty)
        model["bias"] += log_prior
        models[name] = model
    for key, weight in models["preliminary"].items():
        models["unrelated"][key] += PRELIMINARY_FRACTION * (weight - models["unrelated"][key])
    return {
        name: {key: round(float(weight), 3) for key, weight in model.items()}
        for name, model in models.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mined", type=Path, nargs="+")
    parser.add_argument("--out", type=Path, default=WEIGHTS_PATH)
    arguments = parser.parse_args()
    arguments.out.write_text(json.dumps(fit_models(arguments.mined), indent=2) + "\n")


if __name__ == "__main__":
    main()
