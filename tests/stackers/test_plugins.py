"""Stackers and syntheses from another package, installed as a module and a .dist-info folder."""

import json
import os
from dataclasses import replace

import numpy as np
import pytest
from helpers import RATE, SMALL_PIPELINE, command, held_out, load, read, snr_db

import dsense
from dsense.model import Model
from dsense.pipeline import Pipeline
from dsense.stackers import Stacker
from dsense.synthesis import Synthesis

MODULE = '''
import os

import numpy as np

from dsense.stackers import Fit, Stacker
from dsense.synthesis import Synthesis


def sums(blocks):
    pairs = [(block.oracle.sum(axis=0), block.masks.mean(axis=0).sum(axis=0)) for block in blocks]
    return *np.sum(pairs, axis=0), [os.getpid()]


class Rescaled(Stacker):
    """The members' mean mask, scaled to the oracle's mean at each frequency."""

    ceiling: float = 1.0

    def fit(self, data):
        oracle, members, processes = data.scan("Adding up masks", sums)
        return Fit({"scales": oracle / members}, {"on_workers": os.getpid() not in processes})

    def predict(self, arrays, spectra):
        mean = spectra.masks[spectra.present].mean(axis=0)
        return np.minimum(mean * arrays["scales"], self.ceiling)


class Scaled(Synthesis):
    gain: float = 1.0

    def spectrum(self, prediction, speech):
        return self.gain * prediction.spectrum


class Transposed(Stacker):
    def predict(self, arrays, spectra):
        return spectra.masks[0].T


class Unfinished(Stacker):
    pass
'''
ENTRY_POINTS = """
[dsense.stackers]
Rescaled = acme_stackers:Rescaled
transposed = acme_stackers:Transposed
unfinished = acme_stackers:Unfinished
a-function = acme_stackers:sums
misspelt = acme_stackers:Rescaeld
crashing = acme_crashing:Anything
mean = acme_crashing:Anything

[dsense.syntheses]
scaled = acme_stackers:Scaled
"""
MEMBERS = SMALL_PIPELINE.partition("[stacker]")[0]
OWN_PARTS = """
[stacker]
method = "rescaled"
ceiling = 0.9

[synthesis]
method = "scaled"
gain = 0.5
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    (folder / "acme_stackers.py").write_text(MODULE)
    (folder / "acme_crashing.py").write_text("import a_package_that_is_missing")
    (info := folder / "acme_stackers-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: acme-stackers\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text(ENTRY_POINTS)
    return folder


@pytest.fixture
def installed(site, monkeypatch):
    monkeypatch.syspath_prepend(site)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(site), os.getenv("PYTHONPATH", "")]))


def pipeline_with(folder, parts):
    (folder / "own.toml").write_text(MEMBERS + parts)
    return folder / "own.toml"


def saved_model(folder, parts, arrays):
    model = Model(Pipeline.load(pipeline_with(folder, parts)), arrays)
    for name, content in model.files().items():
        (folder / name).write_bytes(content)
    return folder


@pytest.mark.slow
def test_plug_ins_train_on_workers_and_enhance_files_and_arrays(tmp_path, store, pairs, installed):
    pipeline, model = pipeline_with(tmp_path, OWN_PARTS), tmp_path / "model"
    trained = command("train", store, model, "--pipeline", pipeline, "--workers", 1, "--json")
    assert trained.returncode == 0, trained.stderr
    assert json.loads(trained.stdout)["systems"]["stacker"]["sdr_gain"] > 3
    saved, fitted = Model.load(model), load(store).isel(utterance=~np.array(held_out(store)))
    assert saved.training["on_workers"] is True
    frames = ["utterance", "frame"]
    scales = fitted.oracle.sum(frames) / fitted.mask.mean("algorithm").sum(frames)
    np.testing.assert_allclose(saved.arrays["scales"], scales, rtol=1e-3)

    path, runner = pairs.parent / "noisy/u00.wav", dsense.load(model)
    noisy, stft = read(path), saved.pipeline.stft
    mask = np.minimum(runner.masks(noisy, RATE).mean("algorithm") * scales.values, 0.9).values
    expected = 0.5 * stft.synthesise(stft.analyse(noisy) * np.sqrt(mask), len(noisy))
    assert snr_db(expected, runner.enhance(noisy, RATE)) > 60
    enhanced = command("enhance", path, tmp_path / "out.wav", "--model", model)
    assert enhanced.returncode == 0, enhanced.stderr
    assert snr_db(expected, read(tmp_path / "out.wav")) > 50  # a 16-bit file


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        (
            "[stacker]\nmethod = 'rescaled'",
            r"unknown stacker 'rescaled'.*install.*dsense\.stackers",
        ),
        (
            "[stacker]\nmethod = 'mean'\n[synthesis]\nmethod = 'scaled'",
            r"unknown synthesis 'scaled'.*install.*dsense\.syntheses",
        ),
    ],
)
def test_a_model_whose_plug_in_is_not_installed_says_so(tmp_path, site, pairs, parts, message):
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(site)
        model = saved_model(tmp_path, parts, {})
    with pytest.raises(dsense.DsenseError, match=message):
        dsense.load(model)
    with pytest.raises(dsense.DsenseError, match=message):
        dsense.enhance(pairs, tmp_path / "out", model=model)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("method", "cause"),
    [
        ("crashing", "cannot be imported.*a_package_that_is_missing"),
        ("misspelt", "cannot be imported.*Rescaeld"),
        ("a-function", "must be a subclass of .*Stacker"),
        ("unfinished", "must define predict"),
    ],
)
def test_a_broken_plug_in_is_refused_before_any_work(tmp_path, pairs, installed, method, cause):
    pipeline = pipeline_with(tmp_path, f"[stacker]\nmethod = '{method}'")
    with pytest.raises(dsense.DsenseError, match=rf"plug-in {method} \(acme_.*{cause}"):
        dsense.run(pipeline, tmp_path / "out", train=pairs, test=pairs)
    assert not (tmp_path / "out").exists()


def test_training_keeps_a_model_whose_plug_in_is_not_installed(tmp_path, site, store, on):
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(site)
        model = saved_model(tmp_path, OWN_PARTS, {})
    with pytest.raises(dsense.DsenseError, match="pipeline own, which would be lost"):
        dsense.train(store, model, **on)


def test_a_plug_in_neither_replaces_nor_breaks_a_built_in_stacker(tmp_path, installed):
    stacker = Pipeline.load(pipeline_with(tmp_path, "[stacker]\nmethod = 'mean'")).stacker
    assert type(stacker).__module__ == "dsense.stackers.voting"


def test_a_mask_of_the_wrong_shape_is_refused(tmp_path, installed):
    runner = dsense.load(saved_model(tmp_path, "[stacker]\nmethod = 'transposed'", {}))
    with pytest.raises(dsense.DsenseError, match=r"Transposed.predict .*\(frame, frequency\)"):
        runner.enhance(np.random.default_rng(0).normal(0, 0.1, 4_000), RATE)


class OwnStacker(Stacker):
    def predict(self, arrays, spectra):
        return spectra.masks[0]


class OwnSynthesis(Synthesis):
    def spectrum(self, prediction, speech):
        return prediction.spectrum


@pytest.mark.parametrize("as_variant", [False, True])
@pytest.mark.parametrize("part", [{"stacker": OwnStacker()}, {"synthesis": OwnSynthesis()}])
def test_an_unregistered_part_is_refused_before_any_work(tmp_path, small, pairs, part, as_variant):
    plain, out = Pipeline.load(small), tmp_path / "out"
    own = replace(plain, **part)
    pipeline = replace(plain, variants={"own": own}) if as_variant else own
    for verb in (
        lambda: dsense.run(pipeline, out, train=pairs, test=pairs),
        lambda: dsense.extract(pairs, out, pipeline=pipeline),
        lambda: dsense.train(tmp_path / "store", out, pipeline=pipeline),
    ):
        with pytest.raises(
            dsense.DsenseError, match=r"Own\w+ is not registered.*entry-point group"
        ):
            verb()
    assert not out.exists()
