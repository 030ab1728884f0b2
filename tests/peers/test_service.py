"""troupe serve against NVIDIA's client, and under wrk. Everything is on loopback."""

import asyncio
import json
import os
import random
import re
import shutil
import signal
import subprocess
import time
import urllib.request
from collections import Counter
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
    flags = flags if Path(model).is_dir() else ("--batch-axis", "0", *flags)
    server = subprocess.Popen(
        [programs / "troupe", "serve", model, "--port", "0", *flags],
        stderr=subprocess.PIPE,
        text=True,
    )
    try:
        address = re.search(r"http://(127\.0\.0\.1:\d+)", server.stderr.readline())[1]
        assert "loaded" in server.stderr.readline()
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


class MixedLoad:
    """Sends requests of mixed lengths to infer and generate_stream, and checks each answer."""

    def __init__(self, address, deadline):
        self.host, self.port = address.split(":")
        self.deadline = deadline
        self.random = random.Random(1)
        self.outcomes = {"infer": Counter(), "generate_stream": Counter()}
        self.longest_wait = 0
        self.first_answers = {}
        self.idle = []
        self.requests = {
            "infer": [self.to_infer(n) for n in range(64)],
            "generate_stream": [self.to_generate() for _ in range(64)],
        }

    @staticmethod
    def post(path, body=b"", fields=""):
        head = f"POST {path} HTTP/1.1\r\nHost: test\r\nContent-Length: {len(body)}\r\n{fields}\r\n"
        return head.encode() + body

    def to_infer(self, number):
        shape = self.random.randint(1, 4), self.random.choice([100, 700, 2000, 5000])
        tokens = triton.InferInput("tokens", shape, "INT64")
        tokens.set_data_from_numpy(np.random.default_rng(number).integers(0, 10, shape))
        body, length = triton.InferenceServerClient.generate_request_body([tokens])
        fields = f"Inference-Header-Content-Length: {length}\r\n"
        return self.post("/v2/models/model/infer", body, fields)

    def to_generate(self):
        ids = self.random.choices(range(64), k=self.random.choice([4, 30, 120, 500]))
        body = {"input_ids": ids, "max_tokens": self.random.choice([2, 10, 40]), "stop": []}
        return self.post("/v2/models/lm/generate_stream", json.dumps(body).encode())

    async def exchange(self, request):
        """Gives the status, the parts of the body, and the longest wait for a part."""
        last = time.monotonic()
        connection = self.idle.pop(0) if self.idle else None
        reader, writer = connection or await asyncio.open_connection(self.host, self.port)
        try:
            writer.write(request)
            head = (await reader.readuntil(b"\r\n\r\n")).decode()
            parts, wait = [], time.monotonic() - last
            if length := re.search(r"\nContent-Length: (\d+)", head):
                body = await reader.readexactly(int(length[1]))
                json_length = re.search(r"Header-Content-Length: (\d+)", head)
                parts.append(body[int(json_length[1]) :] if json_length else body)
            while not length:
                last = time.monotonic()
                size = int(await reader.readline(), 16)
                wait = max(wait, time.monotonic() - last)
                parts.append((await reader.readexactly(size + 2))[:-2])
                length = size == 0
        except BaseException:
            writer.close()
            raise
        self.idle.append((reader, writer))
        return int(head.split()[1]), b"".join(parts), wait

    def is_right(self, route, request, body):
        """Whether the answer is whole, and is the one that this request has always had."""
        if route == "infer":
            got = np.frombuffer(body, np.float32)
            first = self.first_answers.setdefault(request, got)
            return got.shape == first.shape and np.allclose(got, first, 1e-3, 1e-4)
        events = [json.loads(event[6:]) for event in body.split(b"\n\n")[:-1]]
        got = [event.get("output_ids") for event in events]
        return "finish_reason" in events[-1] and got == self.first_answers.setdefault(request, got)

    async def ask(self, route, patience=60):
        request = self.random.choice(self.requests[route])
        try:
            status, body, wait = await asyncio.wait_for(self.exchange(request), patience)
            outcome = {200: "answered", 503: "refused", 504: "late"}.get(status, f"status {status}")
            if status == 200:
                self.longest_wait = max(self.longest_wait, wait)
                outcome = "late" if wait > self.deadline else outcome
                outcome = outcome if self.is_right(route, request, body) else "wrong"
        except TimeoutError:
            outcome = "hung up" if patience < self.deadline else "lost"
        except (OSError, EOFError, ValueError):
            outcome = "lost"
        self.outcomes[route][outcome] += 1
        return outcome

    async def capacities(self, seconds):
        """Answers a second on each route, with both kept busy by clients who wait for each."""

        async def client(route, end):
            while time.monotonic() < end:
                if await self.ask(route) == "refused":
                    await asyncio.sleep(self.deadline / 20)

        start = time.monotonic()
        await asyncio.gather(*(client(r, start + seconds) for r in 8 * list(self.outcomes)))
        took = time.monotonic() - start
        rates = {route: counts["answered"] / took for route, counts in self.outcomes.items()}
        print("while the server first measured itself:", *map(dict, self.outcomes.values()))
        self.outcomes, self.longest_wait = {route: Counter() for route in rates}, 0
        return rates

    async def arrive(self, route, rate, end):
        """Requests arrive at random, whatever becomes of earlier ones. One client in ten leaves."""
        due = time.monotonic()
        async with asyncio.TaskGroup() as clients:
            while (due := due + self.random.expovariate(rate)) < end:
                if due > time.monotonic():
                    await asyncio.sleep(due - time.monotonic())
                leaves = self.random.random() < 0.1
                patience = self.random.uniform(0, self.deadline / 4) if leaves else 60
                clients.create_task(self.ask(route, patience))

    async def swap(self, folder, end):
        """Loads each model again every second. One time in four, it has a new version."""
        swaps = 0
        while time.monotonic() < end:
            await asyncio.sleep(1)
            swaps += 1
            for name in ("model", "lm"):
                if swaps % 4 == 0:
                    (folder / name / str(swaps // 4)).rename(folder / name / str(swaps // 4 + 1))
                status, body, _ = await self.exchange(
                    self.post(f"/v2/repository/models/{name}/load")
                )
                assert status == 200, body
        return 2 * swaps


def test_twice_the_capacity_with_swaps_and_hangups(programs, data, tmp_path):
    """TROUPE_SOAK_SECONDS sets its length, and TROUPE_SOAK_DECODER another language model's folder."""
    seconds = float(os.environ.get("TROUPE_SOAK_SECONDS", "30"))
    deadline = float(os.environ.get("TROUPE_SOAK_DEADLINE", "1"))
    decoder = Path(os.environ.get("TROUPE_SOAK_DECODER", data / "decoders/mistral"))
    for name, source in ("model", data / "onnx/lstm_classifier"), ("lm", decoder):
        (tmp_path / name).mkdir()
        (tmp_path / name / "1").symlink_to(source.resolve())
    memory = []

    async def run(server, address):
        load = MixedLoad(address, deadline)
        capacities = await load.capacities(4 * deadline)
        end = time.monotonic() + seconds

        async def watch_memory():
            while time.monotonic() < end:
                await asyncio.sleep(0.1)
                memory.append(resident_megabytes(server))

        arrivals = (load.arrive(route, 2 * rate, end) for route, rate in capacities.items())
        swaps, *_ = await asyncio.gather(load.swap(tmp_path, end), watch_memory(), *arrivals)
        return load, capacities, swaps

    flags = "--threads", "1", "--deadline-ms", str(round(1000 * deadline))
    with serving(programs, tmp_path, *flags, "--max-connections", "10000") as (server, address):
        load, capacities, swaps = asyncio.run(run(server, address))
        server.terminate()
        server.stderr.read()
        assert server.wait() == 0
    fifths = [round(float(np.median(part)), 1) for part in np.array_split(memory, 5)]
    print(f"{swaps} swaps; longest wait {load.longest_wait:.3f} s; MB in each fifth: {fifths}")
    for route, counts in load.outcomes.items():
        print(f"{route}: capacity {capacities[route]:.0f}/s; {dict(counts)}")
    for route, counts in load.outcomes.items():
        assert set(counts) == {"answered", "refused", "hung up"}
        assert counts["answered"] > 0.5 * capacities[route] * seconds
    # Swaps hold a model twice for a moment, so the fifths differ even when nothing grows.
    assert fifths[-1] < 1.1 * max(fifths[1:3])
