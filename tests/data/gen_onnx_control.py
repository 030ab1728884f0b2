"""Models with branches, loops, sequences and functions, with ONNX Runtime's outputs.

A case is a folder of onnx_control, laid out as in gen_onnx_cases.py. The models in
onnx_control/failing have no outputs: loading them, or some of their runs, must fail.
"""

import io
import shutil

import numpy as np
import onnx
import torch

from common import HERE
from gen_onnx_cases import parsed, real, record, whole

ROOT = HERE / "onnx_control"
Inputs = dict[str, np.ndarray]
CONSTANTS = "<int64 zero = {0}, int64 one = {1}, int64[1] first = {0}, int64[1] second = {1}>"


def case(name: str, text: str, *runs: Inputs, opset: int = 17) -> None:
    record(ROOT / name, parsed(text.replace("CONSTANTS", CONSTANTS), opset), *runs)


def count(number: int) -> np.ndarray:
    return np.array(number, np.int64)


def squeezed(result: str, x: str, axis: str) -> str:
    """The nodes that PyTorch writes for `x.squeeze(axis)`, if the axis is open."""
    return f"""
      {result}_shape = Shape({x})
      {result}_length = Gather({result}_shape, {axis})
      {result}_is_one = Equal({result}_length, second)
      {result} = If({result}_is_one) <
        then_branch = t () => (float[] {result}_a) {{ {result}_a = Squeeze({x}, {axis}) }},
        else_branch = e () => (float[] {result}_b) {{ {result}_b = Identity({x}) }}>"""


def branches() -> None:
    matrices = [{"x": real(*shape)} for shape in ((1, 1), (1, 3), (4, 1), (2, 3))]
    # Unless each fork ended where the ranks agree again, there would be 2^24 paths.
    layers = "".join(
        f"""{squeezed(f"s{i}", f"x{i}", "second")}
          rank{i} = Shape(s{i})
          wave{i} = Sin(s{i})
          count{i} = Size(rank{i})
          real{i} = Cast <to = 1> (count{i})
          scaled{i} = Mul(wave{i}, real{i})
          x{i + 1} = Reshape(scaled{i}, size)"""
        for i in range(24)
    )
    case(
        "ranks_rejoin",
        f"""g (float[n, m] x) => (float[n, m] x24) CONSTANTS {{
          x0 = Identity(x) size = Shape(x) {layers} }}""",
        *matrices,
    )
    case(
        "ranks_of_outputs",
        f"""g (float[n, m] x) => (float[] y, float total, float[] z) CONSTANTS {{
          {squeezed("s", "x", "second")}
          y = Tanh(s)
          total = ReduceSum <keepdims = 0> (y)
          z = Squeeze(x) }}""",
        *matrices,
    )
    case(
        "branch_gives_axes",
        """g (float[n, m] x, bool c) => (float[] y) CONSTANTS {
          axes = If(c) <
            then_branch = t () => (int64[1] a) { a = Identity(first) },
            else_branch = e () => (int64[1] b) { b = Identity(second) }>
          y = ReduceSum(x, axes) }""",
        *({"x": real(2, 3), "c": np.array(c)} for c in (True, False)),
    )
    case(
        "undeclared_ranks",
        "g (float[] x, float[] w) => (float[] y) { p = MatMul(x, w) y = Softmax(p) }",
        {"x": real(2, 3), "w": real(3, 4)},
        {"x": real(3), "w": real(3, 2)},
        {"x": real(2, 2, 3), "w": real(3)},
        {"x": real(5, 1), "w": real(1, 2)},
    )


def loops() -> None:
    runs = [{"x": real(n, 2), "steps": count(steps)} for n, steps in ((1, 1), (3, 4), (2, 0))]
    case(
        "growing_state",
        """g (float[n, 2] x, int64 steps) => (float[m, 2] y, float[steps] totals) {
          y, totals = Loop(steps, "", x) <
            body = b (int64 i, bool go, float[k, 2] a) => (bool on, float[l, 2] b, float total) {
              on = Identity(go)
              average = ReduceMean <axes = [0]> (a)
              row = Sin(average)
              b = Concat <axis = 0> (a, row)
              total = ReduceSum <keepdims = 0> (a)
            }> }""",
        *runs,
    )
    case(
        "state_gains_rank",
        """g (float[n, 2] x, int64 steps) => (float y, float[steps] totals) <float start = {1}> {
          last, totals = Loop(steps, "", start) <
            body = b (int64 i, bool go, float[] a) => (bool on, float[] b, float total) {
              on = Identity(go)
              wave = Cos(a)
              b = Mul(wave, x)
              total = ReduceSum <keepdims = 0> (a)
            }>
          y = ReduceSum <keepdims = 0> (last) }""",
        *runs,
    )
    case(
        "long_loop",
        """g (float[n, 2] x) => (float[2] y, float[n, 2] rows, float[n, 2] listed) CONSTANTS {
          size = Shape(x)
          steps = Gather(size, zero)
          start = Gather(x, zero)
          none = SequenceEmpty()
          y, list, rows = Loop(steps, "", start, none) <
            body = b (int64 i, bool go, float[2] a, seq(float[2]) s)
                  => (bool on, float[2] b, seq(float[2]) t, float[2] row) {
              on = Identity(go)
              row = Gather(x, i)
              b = Add(a, row)
              t = SequenceInsert(s, b)
            }>
          listed = ConcatFromSequence <axis = 0, new_axis = 1> (list) }""",
        {"x": real(4, 2)},
    )


def scans() -> None:
    case(
        "long_scan",
        """g (float[2] start, float[n, 2] x) => (float[2] y, float[n, 2] totals) {
          y, totals = Scan <num_scan_inputs = 1,
            body = b (float[2] a, float[2] row) => (float[2] b, float[2] c) {
              b = Add(a, row)
              c = Identity(b)
            }> (start, x) }""",
        {"start": real(2), "x": real(4, 2)},
    )
    body = """body = b (float[k] a, float[k] p, float[k] q) => (float[k] b, float[k] c, float[k] d) {
        mixed = Mul(a, p)
        moved = Add(mixed, q)
        b = Tanh(moved)
        c = Sub(b, w)
        d = Mul(a, q) }"""
    nodes = "".join(
        f"""y{i}, c{i}, d{i} = Scan <num_scan_inputs = 2, scan_input_axes = [0, -1],
          scan_input_directions = [{i % 2}, {i // 2}], scan_output_axes = [-1, 0],
          scan_output_directions = [{i // 2}, {1 - i % 2}], {body}> (w, x, u) """
        for i in range(4)
    )
    outputs = ", ".join(f"float[] {name}{i}" for i in range(4) for name in "ycd")
    case(
        "scan_directions",
        f"g (float[k] w, float[n, k] x, float[k, n] u) => ({outputs}) {{ {nodes} }}",
        *({"w": real(k), "x": real(n, k), "u": real(k, n)} for n, k in ((1, 2), (5, 3))),
    )


def sequences() -> None:
    case(
        "ragged_appends",
        """g (float[n, 2] x) => (float[m, 2] y, float[k, 2] last, int64 length) CONSTANTS {
          size = Shape(x)
          steps = Gather(size, zero)
          start = SequenceConstruct(x)
          list = Loop(steps, "", start) <
            body = b (int64 i, bool go, seq(float) s) => (bool on, seq(float) t) {
              on = Identity(go)
              stop = Unsqueeze(i, first)
              part = Slice(x, first, stop, first)
              two = Add(one, one)
              rest = Mod(i, two)
              is_odd = Equal(rest, one)
              t = If(is_odd) <
                then_branch = t () => (seq(float) more) {
                  more = Loop(two, "", s) <
                    body = c (int64 j, bool go2, seq(float) u) => (bool on2, seq(float) v) {
                      on2 = Identity(go2)
                      shift = Cast <to = 1> (j)
                      moved = Add(part, shift)
                      wave = Sin(moved)
                      v = SequenceInsert(u, wave)
                    }> },
                else_branch = e () => (seq(float) same) { same = Identity(s) }>
            }>
          y = ConcatFromSequence <axis = 0> (list)
          end = Neg(one)
          last = SequenceAt(list, end)
          length = SequenceLength(list) }""",
        *({"x": real(n, 2)} for n in (1, 2, 5)),
    )
    case(
        "sequence_as_state",
        """g (float[n] x, int64 steps) => (float[m, n] y) CONSTANTS {
          start = SequenceConstruct(x, x)
          list = Loop(steps, "", start) <
            body = b (int64 i, bool go, seq(float) s) => (bool on, seq(float) t) {
              on = Identity(go)
              a = SequenceAt(s, i)
              end = Neg(one)
              b = SequenceAt(s, end)
              both = Add(a, b)
              wave = Sin(both)
              t = SequenceInsert(s, wave, one)
            }>
          y = ConcatFromSequence <axis = 0, new_axis = 1> (list) }""",
        *({"x": real(3), "steps": count(steps)} for steps in (0, 1, 4)),
    )
    case(
        "positions_from_data",
        """g (float[2, n] x, int64[k] sizes, int64 at)
            => (float[] y, float[] part, float[] column, float[] pairs, float[] listed) CONSTANTS {
          parts = SplitToSequence <axis = 1> (x, sizes)
          part = SequenceAt(parts, at)
          fewer = SequenceErase(parts, at)
          more = SequenceInsert(fewer, x, at)
          y = ConcatFromSequence <axis = 1> (more)
          columns = SplitToSequence <axis = -1, keepdims = 0> (x)
          column = SequenceAt(columns, at)
          two = Add(one, one)
          by_two = SplitToSequence <axis = 1> (x, two)
          pairs = SequenceAt(by_two, at)
          list = SequenceConstruct(x, part, pairs)
          listed = SequenceAt(list, at) }""",
        {"x": real(2, 5), "sizes": whole(1, 0, 4), "at": count(2)},
        {"x": real(2, 7), "sizes": whole(3, 4), "at": count(-1)},
        {"x": real(2, 4), "sizes": whole(1, 1, 2), "at": count(0)},
    )


def functions() -> None:
    case(
        "functions",
        """g (float[n, 3] x) => (float[n, 3] a, float[n, 3] b, float[n, 3] c, float[n, 3] d)
            <float[3] w = {1, 2, 3}, float top = {0.5}> {
          a = acme.Scale(x, w)
          b = acme.Scale <factor = 3.0, slope = 0.5> (x, w, top)
          c, unused = acme.Twice <gain = -2.0> (x, w)
          unused2, d = acme.Twice <gain = 0.25> (c, w)
        }
        <domain: "acme", opset_import: ["": 17]>
        Scale <slope, factor: float = 1.5> (x, w, top) => (y) {
          k = Constant <value_float: float = @factor> ()
          a = Mul(x, k)
          b = Add(a, w)
          c = LeakyRelu <alpha: float = @slope> (b)
          y = Clip(c, "", top)
        }
        <domain: "acme", opset_import: ["": 17, "acme": 1]>
        Twice <gain> (x, w) => (y, z) {
          y = acme.Scale <factor: float = @gain> (x, w)
          two = Constant <value_int = 2> ()
          z = Loop(two, "", y) <
            body = b (int64 i, bool go, float[] a) => (bool on, float[] b) {
              on = Identity(go)
              b = acme.Scale <slope: float = @gain> (a, w)
            }>
        }""",
        {"x": real(4, 3)},
    )


class ScriptedRnn(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.from_input = torch.nn.Linear(2, 3)
        self.from_state = torch.nn.Linear(3, 3)

    def forward(self, x: torch.Tensor, state: torch.Tensor) -> torch.Tensor:
        rows = x.unbind(0)
        states: list[torch.Tensor] = []
        for i in range(len(rows)):
            state = torch.tanh(self.from_input(rows[i]) + self.from_state(state))
            if bool(state.sum() > 0):
                state = state * 0.5
            states.append(state)
        return torch.stack(states).sum(2, keepdim=True).squeeze(1).reshape(-1)


def torchscript() -> None:
    torch.manual_seed(0)
    file = io.BytesIO()
    torch.onnx.export(
        torch.jit.script(ScriptedRnn()),
        (torch.zeros(4, 2, 2), torch.zeros(2, 3)),
        file,
        input_names=["x", "state"],
        output_names=["y"],
        dynamic_axes={"x": {0: "time", 1: "batch"}, "state": {0: "batch"}, "y": {0: "all"}},
        opset_version=17,
        dynamo=False,
    )
    model = onnx.load_from_string(file.getvalue())
    onnx.helper.strip_doc_string(model)
    runs = ({"x": real(time, n, 2), "state": real(n, 3)} for time, n in ((1, 1), (6, 2), (3, 1)))
    record(ROOT / "torchscript", model, *runs)


def failing() -> None:
    def keep(name: str, text: str) -> None:
        (ROOT / "failing" / f"{name}.onnx").write_bytes(parsed(text).SerializeToString())

    def function(name: str, nodes: str) -> str:
        return f'<domain: "acme", opset_import: ["": 17, "acme": 1]> {name} (x) => (y) {{ {nodes} }}'

    (ROOT / "failing").mkdir()
    keep(
        "one_branch",
        """g (float[2, 3] x, bool c) => (float[2, 3] y) {
          y = If(c) <
            then_branch = t () => (float[2, 3] a) { a = Neg(x) },
            else_branch = e () => (float[2, 3] bad) { bad = MatMul(x, x) }> }""",
    )
    keep(
        "both_branches",
        """g (float[2, 3] x, bool c) => (float[2, 3] y) {
          y = If(c) <
            then_branch = t () => (float[2, 3] a) { a = MatMul(x, x) },
            else_branch = e () => (float[2, 3] b) { b = MatMul(x, x) }> }""",
    )
    keep(
        "bodies",
        """g (float[2, 3] x, int64 steps, float[n] rows) => (float[2, 3] z) {
          y = Loop(steps, "", x) <
            body = b (int64 i, bool go, float[2, 3] a) => (bool on, float[2, 3] in_loop) {
              on = Identity(go) in_loop = MatMul(a, a) }>
          z = Scan <num_scan_inputs = 1,
            body = b (float[2, 3] a, float row) => (float[2, 3] in_scan) { in_scan = MatMul(a, a) }
          > (y, rows) }""",
    )
    main = "g (float[2] x) => (float[2] y) { y = acme.F0(x) }"
    keep("recursion", main + function("F0", "y = acme.F1(x)") + function("F1", "y = acme.F0(x)"))
    keep("function_lacks", main + function("F0", "d = ImageDecoder(x) y = acme.Absent(d)"))
    chain = [function(f"F{i}", f"y = acme.F{i + 1}(x)") for i in range(64)]
    keep("deep_calls", main + "".join(chain) + function("F64", "y = Neg(x)"))
    doubling = [function(f"F{i}", f"a = acme.F{i + 1}(x) y = acme.F{i + 1}(a)") for i in range(40)]
    keep("doubling_calls", main + "".join(doubling) + function("F40", "y = Neg(x)"))


def ranks_in_a_loop() -> None:
    case(
        "ranks_in_a_loop",
        f"""g (float[n, m, k] x) => (float[] y, float[] rows) CONSTANTS {{
          size = Shape(x)
          steps = Gather(size, zero)
          start = ReduceSum <keepdims = 0> (x)
          y, rows = Loop(steps, "", start) <
            body = b (int64 i, bool go, float[] a) => (bool on, float[] total, float[] s) {{
              on = Identity(go)
              row = Gather(x, i)
              {squeezed("s", "row", "second")}
              total = Add(a, s)
            }}> }}""",
        *({"x": real(*shape)} for shape in ((3, 2, 1), (3, 2, 4), (1, 1, 1), (2, 1, 2))),
    )


if __name__ == "__main__":
    shutil.rmtree(ROOT, ignore_errors=True)
    for make in (branches, loops, scans, sequences, functions, torchscript, failing):
        make()
    ranks_in_a_loop()
