"""Seeds for tests/fuzz, and inputs that once broke a parser, each reduced to its cause.

A file's name gives its outcome: see tests/fuzz/target.hpp. Other files in fuzz/ are left alone.
"""

import json
import struct
from pathlib import Path

import onnx.parser

ROOT = Path("fuzz")
TOO_COSTLY = "unsupported.importing_the_model_takes_more"


def keep(target, name, data):
    (ROOT / target).mkdir(parents=True, exist_ok=True)
    (ROOT / target / name).write_bytes(data.encode() if isinstance(data, str) else data)


def varint(number):
    number %= 1 << 64
    return bytes([number]) if number < 128 else bytes([number % 128 + 128]) + varint(number >> 7)


def field(tag, value):
    if isinstance(value, int):
        return varint(tag << 3) + varint(value)
    return varint(tag << 3 | 2) + varint(len(value)) + value


def model(name, inputs, nodes, weights=""):
    """The graph's output is y."""
    text = f"""<ir_version: 9, opset_import: ["": 19]>
        g ({inputs}) => (float[] y) {f"<{weights}>" if weights else ""} {{ {nodes} }}"""
    keep("onnx", name, onnx.parser.parse_model(text).SerializeToString())


def costly_models():
    model(
        f"{TOO_COSTLY}.constant",
        "",
        "c = ConstantOfShape(n) y = ReduceSum(c)",
        "int64[1] n = {5000000000}",
    )
    model(
        f"{TOO_COSTLY}.condition",
        "",
        """c = ConstantOfShape(n) s = ReduceSum(c) b = Cast <to = 9> (s)
           y = If(b) <then_branch = t () => (float[] p) { p = Neg(s) },
                      else_branch = e () => (float[] q) { q = Abs(s) }>""",
        "int64[1] n = {5000000000}",
    )
    model(
        f"{TOO_COSTLY}.product",
        "",
        "c = ConstantOfShape(n) p = MatMul(c, c) y = ReduceSum(p)",
        "int64[2] n = {20000, 20000}",
    )
    model(
        f"{TOO_COSTLY}.table",
        "",
        "y = Range(a, b, c)",
        "float a = {0}, float b = {2e8}, float c = {1}",
    )
    model(
        f"{TOO_COSTLY}.taps",
        "float[1, 1, 1] x",
        "y = MaxPool <kernel_shape = [1048576], pads = [1048575, 0]> (x)",
    )
    model(
        f"{TOO_COSTLY}.window",
        "",
        """c = ConstantOfShape(n)
           p = AveragePool <kernel_shape = [500, 500], pads = [250, 250, 250, 250]> (c)
           y = ReduceSum(p)""",
        "int64[4] n = {1, 1, 500, 500}",
    )
    model(f"{TOO_COSTLY}.neighbours", "float[1, 1, 1, 1] x", "y = LRN <size = 65535> (x)")
    model(
        "accepted.many_steps",
        "float[50000, 0, 1] x, float[1, 4, 1] w",
        "y = LSTM <hidden_size = 1> (x, w, w)",
    )
    model(
        "accepted.many_parts",
        "float[1000000, 0] x",
        "s = SplitToSequence(x) y = ConcatFromSequence <axis = 0> (s)",
    )


def odd_models():
    model("accepted.nonzero_of_one_row", "", "y = NonZero(x)", "float[1, 2] x = {0, 1}")
    model(
        "bad_format.more_than_2^56.concat",
        f"float[{1 << 56}, 0] x",
        f"y = Concat <axis = 0> ({', '.join('x' * 129)})",
    )
    model(
        "bad_format.an_axis_is_given_twice",
        "float[1] x",
        "y = Slice(x, a, a, a)",
        "int64[2] a = {0, 0}",
    )
    model(
        "unsupported.its_equation_is_over_the_limit",
        "float x",
        f'y = Einsum <equation = "{" " * 1025}"> (x)',
    )
    model(
        "bad_format.a_padded_image_of",
        "float[1, 1, 1, 1] x, float[1, 1, 2048, 2048] w",
        'y = Conv <auto_pad = "SAME_UPPER", dilations = [1048576, 1048576]> (x, w)',
    )
    graph = b""
    for _ in range(33):
        graph = field(1, field(5, field(6, graph)))
    keep("onnx", "bad_format.nested_more_than_32", field(7, graph))
    for note, location in (("absolute", b"/weights.bin"), ("nul", b"weights.bin\0")):
        place = field(13, field(1, b"location") + field(2, location))
        keep(
            "onnx", f"bad_format.outside_its_folder.{note}", field(7, field(5, field(2, 1) + place))
        )
    claim = field(1, 1 << 40) + field(2, 1) + field(9, bytes(4))
    keep("onnx", "bad_format.but_has_4_bytes", field(7, field(5, claim)))


def safetensors():
    def file(name, header):
        text = json.dumps(header).encode()
        text += b" " * (len(text) % 2)
        keep("safetensors", name, struct.pack("<Q", len(text)) + text)

    marks = {"troupe.format": "1", "troupe.step": "-1", "troupe.crc32c": ""}
    file("bad_format.is_not_a_count.step", {"__metadata__": marks})
    claim = {"dtype": "U8", "shape": [1 << 40], "data_offsets": [0, 1 << 40]}
    file("bad_format.it_has_0_bytes_of_data", {"a": claim})


def events():
    def record(event):  # The target mends the checksums.
        return struct.pack("<QI", len(event), 0) + event + bytes(4)

    start = record(field(2, 1) + field(7, field(1, 1)))
    text = record(
        field(2, 1) + field(5, field(1, field(1, b"t") + field(8, field(8, b"    a\r\n"))))
    )
    keep("events", "accepted.restarts", start + text + start + text)
    keep("events", "bad_format.is_not_an_event", record(b"\x2a\x7f"))


def machines():
    def machine(name, *parts):
        keep("messages", name, "b" + "\0".join(parts))

    machine(
        "accepted.cgroup_v2_and_slurm",
        "1 0 0:1 / /g rw - cgroup2 cgroup2 rw\n",
        "0::/a/b\n",
        "250000 100000\n",
        "",
        "SLURM_STEP_NUM_TASKS=7\nSLURM_NODEID=2\nSLURM_STEP_TASKS_PER_NODE=2(x3),1\nSLURM_LOCALID=1\n"
        "SLURM_CPUS_PER_TASK=4\n",
    )
    machine(
        "accepted.cgroup_v1_and_mpi",
        "1 0 0:1 /a /g rw shared:1 - cgroup cgroup rw,cpu,cpuacct\n",
        "3:cpu,cpuacct:/a\n",
        "800000\n",
        "100000\n",
        "OMPI_COMM_WORLD_SIZE=4\nOMPI_COMM_WORLD_LOCAL_SIZE=2\nOMPI_COMM_WORLD_LOCAL_RANK=1\n"
        "MPI_LOCALNRANKS=2\nPMI_SIZE=2\nNCPUS=3\n",
    )
    machine("invalid_argument.must_be_from_1", "", "", "", "", "TROUPE_THREADS=4097")


def heads():
    def head(name, *fields):
        keep("messages", name, b"c" + b"".join(fields))

    def layout(*numbers):
        return field(7, b"".join(map(varint, numbers)))

    head(
        "accepted.head",
        *(field(1, 4), field(2, 7), field(3, b"q"), field(4, b"s"), field(5, 3), field(6, b"t")),
        *(field(10, 2), field(11, b"op"), field(12, b"why")),
        *(layout(-1), layout(0, 0), layout(5, 2), field(8, b"\0\1"), layout(0, 600), field(9, 1)),
    )
    head("bad_format.out_of_place.wire_type", field(3, 1))
    head("bad_format.out_of_place.null_tensor", layout(-1), field(8, b"a"))
    head("bad_format.cut_short", b"\x1a\x7f")
    head("bad_format.has_no_type", layout())
    head("bad_format.is_unknown.type", layout(99))
    head("bad_format.is_unknown.topic", field(1, 12))
    head("bad_format.negative_dimension", layout(0, -1))
    head("bad_format.has_come_with_1_bytes", layout(0, 1 << 40), field(8, b"a"))
    head("bad_format.neither_0_nor_1", layout(5), field(8, b"\2"))


def other_messages():
    def spaces(name, observation, is_discrete, dtype, *numbers, bounds=b""):
        words = [0, len(observation), *observation, is_discrete, 1]
        start = struct.pack(f"<d{len(words)}q", 475, *words)
        part = b"a" + struct.pack(f"<{len(numbers) + 2}q", dtype, 0, *numbers) + bounds
        keep("messages", name, b"g" + start + part)

    spaces("accepted.spaces", [3, 4], 0, 2, -1, 1, 0, bounds=struct.pack("<2f", -1, 1))
    spaces("accepted.discrete_spaces", [3], 1, 3, -1, 1, 0)
    spaces("bad_format.not_a_description.actions", [3], 1, 3, -(2**63), 2**63 - 1, 0)
    spaces("bad_format.not_a_description.dimension", [-1], 1, 3, 0, 1, 0)
    for schedule in ("random:7", "pct:8:3:140", "listed:0:1:2:2"):
        keep("messages", "accepted." + schedule.split(":")[0], "r" + schedule)

    inputs = [
        {"name": "a", "datatype": "FP32", "shape": [2, 1], "data": [[0.5], [1e-3]]},
        {"name": "b", "datatype": "INT32", "shape": [1], "data": [-7]},
        {"name": "c", "datatype": "BOOL", "shape": [], "data": True},
        {"name": "d", "datatype": "INT64", "shape": [1], "parameters": {"binary_data_size": 8}},
    ]
    outputs = [{"name": "a"}, {"name": "d", "parameters": {"binary_data": True}}]
    request = {"id": '"' + "[" * 33, "parameters": {"timeout": 5, "binary_data_output": False}}
    request |= {"inputs": inputs, "outputs": outputs}
    keep("messages", "accepted.request", "s" + json.dumps(request) + "\0" + "12345678")
    keep("messages", "invalid_argument.nested_more_than_32", "s" + "[" * 33)


for make in (costly_models, odd_models, safetensors, events, machines, heads, other_messages):
    make()
