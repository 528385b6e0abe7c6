import json
import logging
import shutil

import numpy as np
import onnx
import pytest
from helpers import RATE, load, read, sentence, snr_db, with_noise, write, write_pairs
from onnx import TensorProto, helper, numpy_helper
from scipy import signal

import dsense
from dsense.dsp.levels import gain_to_level
from dsense.dsp.onnx_graph import open_session
from dsense.enhancers import Segment
from dsense.enhancers.onnx_member.driving import Driver
from dsense.enhancers.onnx_member.reading import read_model
from dsense.enhancers.onnx_member.settings import Framing, Wiring
from dsense.errors import MemberError
from dsense.pipeline import Pipeline
from dsense.tasks.devices import on_device

SLOW = pytest.mark.slow
PUBLISHED = {
    "fastenhancer/fastenhancer_b.spec.onnx": 1,
    "fastenhancer/fastenhancer_s.spec.onnx": 1,
    "gtcrn/gtcrn_simple.onnx": 0.5,
    "ulunas/ulunas_stream_simple.onnx": 1,
}  # and the power of the Hann window that each was trained with


def graph(inputs, outputs, body, **constants):
    """A model in ONNX's text format."""
    text = f'<ir_version: 8, opset_import: ["": 17, "mine": 1]> g ({inputs}) => ({outputs})'
    model = onnx.parser.parse_model(text + "{" + body.replace(";", "\n") + "}")
    for name, value in constants.items():
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype == float else array
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    return model


def scaling(shape="1, N", gain=0.75):
    return graph(f"float[{shape}] x", f"float[{shape}] y", "y = Mul(x, k)", k=gain)


def masking(shape):
    """The mask |X| / (|X| + 1)."""
    return graph(f"float[{shape}] x", f"float[{shape}] y", "d = Add(x, k); y = Div(x, d)", k=1.0)


def two_delays(length, a="a_in", b="b_in", next_a="a_out", next_b="b_out"):
    """x[n] + x[n - 2] / 2 + x[n - 4] / 4. The states come first, and return in another order."""
    return graph(
        f"float[1, 2] {a}, float[1, 2] {b}, float[1, {length}] x",
        f"float[1, 2] {next_b}, float[1, {length}] y, float[1, 2] {next_a}",
        f"""p = Concat<axis = 1>({a}, x); u = Slice(p, zero, cut, one)
        q = Concat<axis = 1>({b}, u); v = Slice(q, zero, cut, one)
        {next_a} = Slice(p, cut, end, one); {next_b} = Slice(q, cut, end, one)
        w = Mul(v, half); s = Add(u, w); t = Mul(s, half); y = Add(x, t)""",
        zero=[0], cut=[-2], end=[2**40], one=[1], half=0.5,
    )  # fmt: skip


def driven(model, samples, framing=None, **wiring):
    return Driver(model, Wiring(**wiring), RATE).enhance(samples, Framing(**framing or {}))


def by_frame(samples, change, window, hop):
    """A plain loop over centred frames, which shares no code with the member."""
    size = len(window)
    padded = np.pad(samples, (size // 2, size + hop), "reflect")
    total, weight = np.zeros((2, len(padded)))
    for start in range(0, len(padded) - size, hop):
        part = slice(start, start + size)
        total[part] += window * np.fft.irfft(change(np.fft.rfft(padded[part] * window)))
        weight[part] += window**2
    return (total / np.maximum(weight, 1e-12))[size // 2 :][: len(samples)]


def published_by_frame(path, power, samples):
    session = open_session(onnx.load(path))
    audio, *others = session.get_inputs()
    states = {each.name: np.zeros(each.shape, "f") for each in others}

    def step(spectrum):
        parts = np.c_[spectrum.real, spectrum.imag].astype("f")[None, :, None]
        output, *news = session.run(None, {audio.name: parts, **states})
        states.update(zip(list(states), news, strict=True))
        return output[0, :, 0] @ [1, 1j]

    return by_frame(samples, step, signal.windows.hann(512, sym=False) ** power, 256)


@pytest.fixture(scope="module")
def noisy():
    samples = with_noise(sentence(0))[:30_001]
    return samples * gain_to_level(samples, -25)


@pytest.fixture
def declare(tmp_path):
    def pipeline(model=None, settings="", file="net.onnx", **saving):
        if model:
            onnx.save(model, tmp_path / file, **saving)
        (tmp_path / "own.toml").write_text(f"[enhancers.own]\nonnx = '{file}'\n{settings}")
        return tmp_path / "own.toml"

    return pipeline


@SLOW
@pytest.mark.parametrize("file", PUBLISHED)
def test_a_published_file_needs_no_setting_and_equals_a_plain_loop(shared, declare, file):
    speech = np.concatenate([sentence(0), sentence(1)])  # longer than one call
    noisy, path = with_noise(speech), shared / "models" / file
    gain = gain_to_level(noisy, -25)
    output = dsense.load(enhancer="own", pipeline=declare(file=path)).enhance(noisy, RATE)
    assert snr_db(published_by_frame(path, PUBLISHED[file], noisy * gain) / gain, output) > 70
    assert snr_db(speech, output) > 9


@pytest.mark.parametrize("file", PUBLISHED)
def test_a_published_file_takes_many_frames_in_a_call(shared, file):
    driver = Driver(read_model(shared / "models" / file), Wiring(), RATE)
    assert driver.stage.args[0].get_inputs()[0].shape == [1, 257, "frame", 2]


@pytest.mark.parametrize("shape", ["N", "1, N", "B, 1, N", "1, N, 1", "1, 4000", "B, 512", "160"])
@pytest.mark.parametrize("length", [1, 4_001, 30_001])
def test_a_waveform_of_any_shape(noisy, shape, length):
    assert snr_db(0.75 * noisy[:length], driven(scaling(shape), noisy[:length])) > 100


@pytest.mark.parametrize("kind", ["double", "float16"])
def test_other_floats(noisy, kind):
    model = graph(f"{kind}[1, N] x", f"{kind}[1, N] y", "y = Identity(x)")
    assert snr_db(noisy, driven(model, noisy)) > 60


def test_a_waveform_of_an_odd_length(noisy):
    model = unary("Relu(x)", "float[1, 441]", "float[1, 441]")
    assert snr_db(np.maximum(noisy, 0), driven(model, noisy, takes="waveform")) > 100


def test_time_may_come_before_the_batch(noisy):
    def running_sum(shape, axis):
        body = "s = CumSum(x, axis); d = Add(s, k); y = Div(x, d)"
        return graph(f"float[{shape}] x", f"float[{shape}] y", body, axis=axis, k=1.0)

    models = running_sum("T, batch, 257", 0), running_sum("1, T, 257", 1)
    assert snr_db(*(driven(each, noisy, returns="mask") for each in models)) > 100


def test_pieces_of_a_fixed_length_leave_no_joints(noisy):
    taps = signal.firwin(33, 0.1)
    body = "y = Conv<pads = [16, 16]>(x, k)"
    model = graph("float[1, 1, 1000] x", "float[1, 1, 1000] y", body, k=taps[None, None])
    assert snr_db(np.convolve(noisy, taps, "same"), driven(model, noisy)) > 60


def test_a_free_length_that_must_be_a_multiple(noisy):
    body = "p = Reshape(x, rows); q = Relu(p); y = Reshape(q, flat)"
    model = graph("float[1, N] x", "float[1, M] y", body, rows=[-1, 256], flat=[1, -1])
    np.testing.assert_array_equal(driven(model, noisy), np.maximum(noisy, 0))


@pytest.mark.parametrize("length", [256, "N"])
@pytest.mark.parametrize("names", ["h c new_h c_out", "h0 c0 hn cn", "h_0 h_1 out_h_0 out_h_1"])
def test_states_are_paired_by_name_in_any_order(noisy, length, names):
    model = two_delays(length, *names.split())
    expected = signal.lfilter([1, 0, 0.5, 0, 0.25], 1, noisy)
    assert snr_db(expected, driven(model, noisy)) > 100


def test_states_that_only_their_order_could_pair_must_be_named(noisy):
    names = ("input_1", "input_2", "output_2", "output_1")
    with pytest.raises(MemberError, match="which output feeds its input input_1"):
        driven(two_delays(256, *names), noisy, input="x")
    output = driven(two_delays(256, *names), noisy, input="x", states={"input_1": "output_2"})
    assert snr_db(signal.lfilter([1, 0, 0.5, 0, 0.25], 1, noisy), output) > 100


@pytest.mark.parametrize(
    "shape", ["1, T, 257", "B, 257, T", "1, 1, 257", "1, 1, 257, 20", "T, 257"]
)
def test_a_mask_of_magnitudes(noisy, shape):
    expected = by_frame(noisy, lambda x: x * abs(x) / (abs(x) + 1), np.hanning(513)[:-1], 256)
    assert snr_db(expected, driven(masking(shape), noisy)) > 80


@pytest.mark.parametrize("shape", ["1, T, 161", "1, 2, T, 257", "1, 257, 1, 2", "2, 129, T"])
def test_spectra_and_magnitudes_are_not_taken_for_masks(noisy, shape):
    assert snr_db(0.75 * noisy, driven(scaling(shape), noisy)) > 100


def test_real_and_complex_masks_of_a_spectrum(noisy):
    body = "m = ReduceL2<axes = [1], keepdims = 0>(x); d = Add(m, k); y = Div(m, d)"
    real = graph("float[1, 2, T, 257] x", "float[1, T, 257] y", body, k=1.0)
    assert snr_db(driven(masking("1, T, 257"), noisy), driven(real, noisy)) > 80
    body = "z = Sub(x, x); y = Add(z, k)"
    turning = graph("float[1, 257, T, 2] x", "float[1, 257, T, 2] y", body, k=[0.6, 0.8])
    expected = by_frame(noisy, lambda x: x * (0.6 + 0.8j), np.hanning(513)[:-1], 256)
    assert snr_db(expected, driven(turning, noisy)) > 80


def test_a_short_window_with_an_uneven_hop(noisy):
    window = np.pad(np.hamming(401)[:-1], 56)
    expected = by_frame(noisy, lambda x: x * abs(x) / (abs(x) + 1), window, 160)
    framing = {"window": "hamming", "window_samples": 400, "hop_samples": 160}
    assert snr_db(expected[400:], driven(masking("1, T, 257"), noisy, framing)[400:]) > 80


@pytest.mark.parametrize("length", ["1", "T"])
def test_a_state_that_many_frames_a_call_would_break(noisy, length):
    """The rewritten graph runs, but gives every frame of a call the same state."""
    body = """m = ReduceMean<axes = [1]>(x); s = Add(m, level); level_out = Mul(s, k)
        d = Add(x, level); e = Add(d, k); y = Div(x, e)"""
    tensors = "float[1, {}, 257] {}, float[1, 1, 257] {}".format
    ends = tensors(length, "x", "level"), tensors(length, "y", "level_out")
    level, wiring = np.zeros(257), {"states": {"level": "level_out"}}

    def step(x):
        mask, level[:] = abs(x) / (abs(x) + level + 0.5), (abs(x) + level) / 2
        return x * mask

    if length == "T":
        with pytest.raises(MemberError, match="Set call_length"):
            driven(graph(*ends, body, k=0.5), noisy)
        wiring["call_length"] = 1
    output = driven(graph(*ends, body, k=0.5), noisy, **wiring)
    assert snr_db(by_frame(noisy, step, np.hanning(513)[:-1], 256), output) > 80


def test_one_of_two_signals_must_be_chosen(noisy):
    outputs = "float[1, N] noise, float vad, float[1, N] speech"
    body = "speech = Relu(x); noise = Sub(x, speech); vad = ReduceMax<keepdims = 0>(x)"
    with pytest.raises(MemberError, match=r"any of noise, speech\. Set `output`"):
        driven(graph("float[1, N] x", outputs, body), noisy)
    output = driven(graph("float[1, N] x", outputs, body), noisy, output="speech")
    np.testing.assert_array_equal(output, np.maximum(noisy, 0))


def with_metadata(model, **entries):
    helper.set_model_props(model, entries)
    return model


def unary(operator, given="float[1, N]", made="float[1, N]", **constants):
    return graph(f"{given} x", f"{made} y", f"y = {operator}", **constants)


def slow(*values):
    return pytest.param(*values, marks=SLOW)


PARTS = "float[1, 257, T] {}, float[1, 257, T] {}".format


@pytest.mark.parametrize(
    ("model", "settings", "message"),
    [
        (None, "", "no such file"),
        (scaling("1, 3, 224, 224"), "", r"x \[1, 3, 224, 224\] is not a mono waveform"),
        (scaling("1, 2, N"), "", "not a mono waveform"),
        (scaling("1, T, 80"), "", "not a mono waveform"),
        (scaling("1, F, T, 2"), "", "not a mono waveform"),
        (scaling("1, T, 481"), "", "960 points suggests a higher rate"),
        (scaling(), "window = 'hann'", "window has no effect"),
        (scaling(), "takes = 'spectrum'", "holds a waveform, not a spectrum"),
        (scaling(), "input = 'xx'", "Did you mean 'x'"),
        (scaling("1, T, 257"), "hop_samples = 512", "overlap"),
        (with_metadata(scaling("1, T, 257"), window_type="povey"), "", 'window = "povey"'),
        (unary("mine.Denoise(x)"), "", "custom operator mine.Denoise"),
        (graph(PARTS("re", "im"), PARTS("a", "b"), "a = Neg(re); b = Neg(im)"), "", "both look"),
        slow(graph("float[1, N] x, float k", "float[1, N] y", "y = Mul(x, k)"), "", "not a state"),
        slow(unary("Abs(x)", "int16[1, N]", "int16[1, N]"), "", "is int16"),
        slow(unary("ReduceMax(x)", made="float[1, 1]"), "", r"it returns y \[1, 1\]"),
        slow(unary("Reshape(x, k)", k=[1, 700]), "", "set call_length"),
        slow(unary("Sigmoid(x)"), "", "test sentence|cannot explain"),
        slow(unary("Log(x)"), "", "NaN"),
        slow(unary("Sqrt(x)", "float[1, T, 257]", "float[1, T, 257]"), "", "Set returns"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_graph_is_refused_before_any_work(declare, tmp_path, noisy, model, settings, message):
    write(tmp_path / "in/a.wav", noisy)
    pipeline = declare(model, settings)
    with pytest.raises(dsense.DsenseError, match=rf"own cannot run: .*net\.onnx: .*({message})"):
        dsense.enhance(tmp_path / "in", tmp_path / "out", enhancer="own", pipeline=pipeline)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("content", [b"", b"version https://git-lfs.github.com/spec/v1\n"])
def test_a_file_that_is_no_model(declare, tmp_path, content):
    (tmp_path / "net.onnx").write_bytes(content)
    with pytest.raises(dsense.DsenseError, match="not a whole ONNX model"):
        dsense.load(enhancer="own", pipeline=declare())


@pytest.mark.parametrize("way", ["parent", "absolute", "link"])
@pytest.mark.parametrize("place", ["weight", "attribute"])
def test_external_data_outside_the_folder_is_refused(tmp_path, way, place):
    (folder := tmp_path / "model").mkdir()
    (secret := tmp_path / "secret").write_bytes(bytes(4))
    (folder / "link").symlink_to(secret)
    model = unary("Constant<value = float {1}>()") if place == "attribute" else scaling()
    tensor = (model.graph.initializer or [model.graph.node[0].attribute[0].t])[0]
    tensor.data_location = TensorProto.EXTERNAL
    location = {"parent": "../secret", "absolute": str(secret), "link": "link"}[way]
    tensor.external_data.add(key="location", value=location)
    (folder / "net.onnx").write_bytes(model.SerializeToString())
    with pytest.raises(MemberError, match="outside its folder"):
        read_model(folder / "net.onnx")


@SLOW
def test_a_graph_that_never_ends_is_stopped(declare):
    body = """y = Loop<body = b (int64 i, bool go, float[1, N] u) => (bool on, float[1, N] v)
        { on = Identity(go); v = Neg(u) }>(count, yes, x)"""
    model = graph("float[1, N] x", "float[1, N] y", body, count=2**60, yes=True)
    with pytest.raises(dsense.DsenseError, match=r"net\.onnx: .* 3 s"):
        dsense.load(enhancer="own", pipeline=declare(model, "timeout_seconds = 3"))


@SLOW
def test_only_assumed_settings_are_announced(declare, tmp_path, caplog):
    (tmp_path / "onnx.py").write_text("raise SystemExit(1)")  # the host must not import from here
    model = with_metadata(scaling("1, T, 257"), sample_rate="8000", window_type="hann_sqrt")
    with caplog.at_level(logging.WARNING, "dsense"):
        pipeline = Pipeline.load(declare(model))
        pipeline.check()
        Pipeline.load(declare(model, "hop_samples = 128\ntakes = 'magnitude'")).check()
    [message] = caplog.messages
    assert 'assumes hop_samples = 256, takes = "magnitude".' in message
    member = pipeline.enhancers["own"]
    assert (member.rate_hz, member.window) == (8_000, "root-hann")


@SLOW
def test_it_is_corrected_only_named_and_redone_when_its_data_changes(declare, tmp_path, noisy, on):
    def extract():
        options = {"pipeline": pipeline, "keep_waveforms": True, **on}
        outcome = dsense.extract(tmp_path / "in", tmp_path / "store", **options)
        assert not outcome.failures
        return outcome, load(tmp_path / "store").waveform.sel(algorithm="own").values[0]

    write(tmp_path / "in/a.wav", noisy, subtype="FLOAT")
    saving = {"save_as_external_data": True, "location": "net.data", "size_threshold": 0}
    pipeline = declare(scaling(gain=-0.75), **saving)
    outcome, output = extract()
    assert "inverted polarity" in outcome.notes[0] and snr_db(0.75 * noisy, output) > 60
    assert "net." not in json.dumps(Pipeline.load(pipeline).tables())
    (tmp_path / "net.data").write_bytes(np.float32(0.6).tobytes())
    assert snr_db(0.6 * noisy, extract()[1]) > 60
    declare(scaling(gain=0.9))
    assert snr_db(0.9 * noisy, extract()[1]) > 60


@SLOW
def test_from_a_network_to_a_model(declare, tmp_path, on):
    pipeline = declare(masking("1, T, 257"), "[enhancers.logmmse]\n[stacker]\nc = 0.001")
    train, test = write_pairs(tmp_path / "train", 8), write_pairs(tmp_path / "test", 2, 8)
    assert not dsense.run(pipeline, tmp_path / "result", train=train, test=test, **on).failures
    model, given = tmp_path / "result/model", tmp_path / "test/noisy"
    with pytest.raises(dsense.DsenseError, match="keeps only its name"):
        dsense.load(model)
    dsense.enhance(given, tmp_path / "out", model=model, pipeline=pipeline, **on)
    clean = read(tmp_path / "test/clean/u09.wav")
    assert snr_db(clean, read(tmp_path / "out/u09.wav")) > 5


@SLOW
@pytest.mark.skipif(bool(shutil.which("nvidia-smi")), reason="needs a machine with no GPU")
def test_the_device_reaches_the_members_process(declare, noisy):
    model = dsense.load(enhancer="own", pipeline=declare(scaling())).model
    with on_device("cuda"), pytest.raises(MemberError, match="--device cuda: "):
        model.pipeline.enhancers["own"].enhance(Segment(noisy))
