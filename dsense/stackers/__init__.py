"""The stackers that a pipeline can name."""

from dsense.plugins import Registry
from dsense.stackers.base import Stacker
from dsense.stackers.fusion import Fusion
from dsense.stackers.kernel_stackers import KernelSvm, Rvm
from dsense.stackers.linear_svm import LinearSvm
from dsense.stackers.linear_svr import LinearSvr
from dsense.stackers.patch_classifiers import NaiveBayes, PatchSvm
from dsense.stackers.pitch_mask import PitchMask
from dsense.stackers.trees import DecisionTree, RandomForest
from dsense.stackers.voting import Mean, Median, Vote

__all__ = ["STACKERS", "Stacker"]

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
