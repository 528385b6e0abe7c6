"""The stackers that a pipeline can name. The first one is the default."""

from dsense.plugins import Registry
from dsense.stackers.base import Fit, Spectra, Stacker, TrainingData
from dsense.stackers.fusion import Fusion
from dsense.stackers.kernel_stackers import KernelSvm, Rvm
from dsense.stackers.linear import LinearSvm, LinearSvr
from dsense.stackers.patches import DecisionTree, NaiveBayes, PatchSvm, RandomForest
from dsense.stackers.pitch_mask import PitchMask
from dsense.stackers.voting import Mean, Median, Vote

__all__ = ["STACKERS", "Fit", "Spectra", "Stacker", "TrainingData"]

STACKERS: Registry[Stacker] = Registry(
    "dsense.stackers",
    Stacker,
    {
        "linear-svm": LinearSvm,
        "fusion": Fusion,
        "linear-svr": LinearSvr,
        "patch-svm": PatchSvm,
        "naive-bayes": NaiveBayes,
        "decision-tree": DecisionTree,
        "random-forest": RandomForest,
        "rvm": Rvm,
        "kernel-svm": KernelSvm,
        "pitch": PitchMask,
        "mean": Mean,
        "median": Median,
        "vote": Vote,
    },
)
