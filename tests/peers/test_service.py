"""troupe serve against NVIDIA's client, and under wrk. Everything is on loopback."""

import re
import shutil
import signal
import subprocess
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import tritonclient.http as triton
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

# wrk counts only "not 2xx or 3xx". This also counts each status.
SCRIPT = """
wrk.method = "POST"
wrk.body = io.open("%s"):read("*a")
wrk.headers["Inference-Header-Content-Length"] = "%d"
local threads = {}
statuses = {}
function setup(thread) table.insert(threads, thread) end
function response(status) statuses[status] = (statuses[status] or 0) + 1 end
function done()
  for status, count in pairs(threads[1]:get("statuses")) do print("status " .. status .. " " .. count) end
end
"""


@contextmanager
def serving(programs, model, *flags):
    server = subprocess.Popen(
        [programs / "troupe", "serve", model, "--port", "0", "--batch-axis", "0", *flags],
        stderr=subprocess.PIPE,
        text=True,
    )
    try:
        address = re.search(r"http://(127\.0\.0\.1:\d+)", server.stderr.readline())[1]
        assert "joined" in server.stderr.readline()
        yield server, address
    finally:
        server.kill()
        server.wait()


def metrics(address):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    lines = opener.open(f"http://{address}/metrics").read().decode().splitlines()
    samples = [re.sub(r'model="model",version="1",?', "", line).replace("{}", "") for line in lines]
    return {line.split()[0]: float(line.split()[1]) for line in samples if line[0] != "#"}


@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize(
    "name", ["mlp", "resnet", "transformer_encoder", "lstm_classifier", "ppo_policy"]
)
def test_triton_client(programs, data, name, binary):
    folder = data / "onnx" / name
    with serving(programs, folder / "model.onnx") as (_, address):
        client = triton.InferenceServerClient(address)
        assert (
            client.is_server_live() and client.is_server_ready() and client.is_model_ready("model")
        )
        assert client.get_server_metadata()["name"] == "troupe"
        metadata = client.get_model_metadata("model")
        inputs = []
        for port in metadata["inputs"]:
            x = np.load(folder / f"in_{port['name']}.npy")
            inputs.append(triton.InferInput(port["name"], x.shape, np_to_triton_dtype(x.dtype)))
            inputs[-1].set_data_from_numpy(x, binary_data=binary)
        names = [port["name"] for port in metadata["outputs"]]
        client.load_model("model")
        for outputs in (None, [triton.InferRequestedOutput(n, binary_data=binary) for n in names]):
            result = client.infer("model", inputs, outputs=outputs, request_id="7")
            for output in names:
                np.testing.assert_allclose(
                    result.as_numpy(output), np.load(folder / f"out_{output}.npy"), 1e-3, 1e-4
                )
        with pytest.raises(InferenceServerException, match="400.*was not given"):
            client.infer("model", inputs[1:])


@pytest.fixture
def load(data, tmp_path):
    """A model whose requests cost far more to run than to parse, and a way to start wrk on it."""
    model = shutil.copy(data / "onnx/lstm_classifier/model.onnx", tmp_path)
    tokens = triton.InferInput("tokens", [4, 2000], "INT64")
    tokens.set_data_from_numpy(np.full((4, 2000), 7, np.int64))
    body, header_length = triton.InferenceServerClient.generate_request_body([tokens])
    (tmp_path / "body").write_bytes(body)
    (tmp_path / "script.lua").write_text(SCRIPT % (tmp_path / "body", header_length))

    def start(address, connections, seconds):
        command = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "-s", tmp_path / "script.lua"]
        return subprocess.Popen(
            [*command, f"http://{address}/v2/models/model/infer"], stdout=subprocess.PIPE, text=True
        )

    return model, start


def statuses(wrk):
    output = wrk.communicate()[0]
    return {int(s): int(n) for s, n in re.findall(r"status (\d+) (\d+)", output)}, output


def resident_megabytes(process):
    return (
        int(re.search(r"VmRSS:\s+(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) / 1024
    )


def test_overload(programs, load):
    """wrk waits for each answer, so it overloads with twice the connections that a deadline holds."""
    model, start = load
    flags = "--threads", "1", "--deadline-ms", "200", "--max-connections", "10000"
    with serving(programs, model, *flags) as (server, address):
        capacity = statuses(start(address, 16, 5))[0][200] / 5
        connections = round(2 * capacity * 0.2)
        statuses(start(address, connections, 5))
        memory, before = resident_megabytes(server), metrics(address)
        counts, output = statuses(start(address, connections, 30))
        after = metrics(address)
        print(
            f"capacity {capacity:.0f}/s; {connections} connections for 30 s: {counts}; "
            f"{memory:.1f} MB, then {resident_megabytes(server):.1f} MB"
        )
        assert "Socket errors" not in output
        assert counts[503] > counts[200] > 15 * capacity
        assert counts.get(504, 0) <= counts[200] / 1000
        in_time, served = (
            after[f'troupe_request_seconds_bucket{{le="{x}"}}']
            - before[f'troupe_request_seconds_bucket{{le="{x}"}}']
            for x in (0.2, "+Inf")
        )
        assert in_time >= 0.999 * served
        assert resident_megabytes(server) < 1.05 * memory


def test_a_busy_server_refuses_surplus_connections_in_time(programs, load):
    """wrk counts an answer that takes over 2 s among its socket errors."""
    model, start = load
    with serving(programs, model, "--threads", "1", "--deadline-ms", "200") as (_, address):
        counts, output = statuses(start(address, 1500, 10))
        assert counts[200] > 0 and counts[503] > 0
        assert "Socket errors" not in output


def wait_for_successes(address, count):
    while metrics(address)['troupe_requests_total{outcome="succeeded"}'] < count:
        pass


def test_swap_and_sigterm_under_load(programs, load):
    model, start = load
    with serving(programs, model, "--threads", "1") as (server, address):
        wrk = start(address, 64, 6)
        for swap in range(1, 4):
            wait_for_successes(address, 100 * swap)
            server.send_signal(signal.SIGHUP)
            assert any(line.startswith("swapped in") for line in server.stderr)
        counts, output = statuses(wrk)
        assert list(counts) == [200] and "Socket errors" not in output

    with serving(programs, model, "--threads", "1") as (server, address):
        wrk = start(address, 64, 4)
        wait_for_successes(address, 300)
        server.terminate()
        assert server.wait() == 0
        served = int(re.search(r"served (\d+) requests, and left 0", server.stderr.read())[1])
        assert statuses(wrk)[0][200] == served
