"""Streams tokens from a language model."""

from __future__ import annotations

import os
import weakref
from collections.abc import AsyncIterator, Iterator, Mapping
from typing import TYPE_CHECKING, NamedTuple, Self

from . import _native
from ._calls import finish
from ._closing import Closing
from ._predictor import Predictor, scope_beside
from ._runtime import Runtime

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from ._memory import MemoryScope
    from ._predictor import SupportsDLPack


class DecoderNames(NamedTuple):
    """What a language model calls its inputs and outputs. It need not have a mask or positions.

    `cache` pairs each input of earlier keys or values with the output that extends it. By default,
    `past_key_values.X` goes with `present.X`, and any other `pastX` with `presentX`.
    """

    tokens: str = "input_ids"
    mask: str = "attention_mask"
    positions: str = "position_ids"
    logits: str = "logits"
    cache: Mapping[str, str] | None = None


class GeneratorStats(NamedTuple):
    """A generator's counters. Each sequence is in one of those from `refused` to `cancelled`.

    `steps` counts runs of the model. `preemptions` counts how often a sequence gave up its cache
    so that a step had room. `cache_bytes` is what the running sequences have reserved.
    """

    refused: int
    waiting: int
    running: int
    succeeded: int
    failed: int
    cancelled: int
    steps: int
    preemptions: int
    prompt_tokens: int
    generated_tokens: int
    cache_bytes: int


class TokenStream:
    """The new tokens of one sequence, for `for` or `async for`, or for `next` or `anext`.

    The sequence ends, and its memory is freed, when you leave the loop, when a wait for a token is
    interrupted or cancelled, and when the stream is closed or dropped.
    """

    def __init__(self, native: _native.TokenStream, generator: Generator) -> None:
        self._native = native
        self._generator = generator  # Dropping that would cancel the sequence.
        self._has_ended = False

    def close(self) -> None:
        """Ends the sequence without waiting. A later read raises `troupe.Error`."""
        self._native.close()

    def __next__(self) -> int:
        token = None
        try:
            if not self._has_ended:
                token = self._native.next().wait()
        finally:
            if token is None:
                self.close()
        if token is None:
            self._has_ended = True
            raise StopIteration
        return token

    async def __anext__(self) -> int:
        token = None
        try:
            if not self._has_ended:
                token = await finish(self._native.next())
        finally:
            if token is None:
                self.close()
        if token is None:
            self._has_ended = True
            raise StopAsyncIteration
        return token

    def __iter__(self) -> Iterator[int]:
        return _Loop(self)

    def __aiter__(self) -> AsyncIterator[int]:
        return _Loop(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class _Loop:
    """The iterator of one loop, which Python drops as soon as the loop is left.

    An asynchronous generator would be finalized only in a later turn of the event loop.
    """

    def __init__(self, stream: TokenStream) -> None:
        self._stream = stream

    def __iter__(self) -> Self:
        return self

    def __aiter__(self) -> Self:
        return self

    def __next__(self) -> int:
        return next(self._stream)

    async def __anext__(self) -> int:
        return await anext(self._stream)

    def __del__(self) -> None:
        self._stream.close()


class Generator(Closing):
    """Decodes with a language model, for any number of threads and tasks at once.

    Each step runs the model once, on the next tokens of all sequences. A sequence's tokens do not
    depend on the others. The generator shares the predictor's weights.

    Args:
        max_length: The most tokens in a sequence, with its prompt. By default it is read from the
            `config.json` or `genai_config.json` beside the model's file.
        max_cache_bytes: The most memory for keys and values. A sequence waits until there is room
            for its prompt and its `max_tokens`.
        max_waiting: The most sequences that wait for memory. One more raises `troupe.Error` with
            the code "overloaded", when it is read.
        max_step_tokens: The most tokens in one step. A longer prompt takes several steps.
        max_unread: A sequence pauses while this many of its tokens are unread.
        names: The model's inputs and outputs, if they do not have the usual names.
        name: Its name in `Runtime.snapshot()`.
        memory: The scope that counts the keys and values. By default it is the predictor's.

    Attributes:
        max_length: The most tokens in a sequence, which the model and the memory limit too.
        vocabulary_size: Token ids are below this.
        stop_tokens: Those that end a text, as the files beside the model's give them.
        obstacle: Empty, or why each step can have only one sequence.
    """

    max_length: int
    vocabulary_size: int
    stop_tokens: tuple[int, ...]
    obstacle: str
    _native: _native.Generator

    def __init__(
        self,
        predictor: Predictor,
        *,
        max_length: int | None = None,
        max_cache_bytes: int = 1 << 30,
        max_waiting: int = 1024,
        max_step_tokens: int = 128,
        max_unread: int = 16,
        names: DecoderNames | None = None,
        name: str = "generator",
        memory: MemoryScope | None = None,
        runtime: Runtime | None = None,
    ) -> None:
        self._scope = scope = scope_beside(predictor, runtime, memory)
        if not isinstance(names, DecoderNames | None):
            raise TypeError(f"names must be a troupe.DecoderNames, not {type(names).__name__}")
        path = predictor._path
        context, stop = (0, []) if path is None else _native.read_decoder_config(path)
        options = {
            "max_length": context if max_length is None else max_length,
            "max_cache_bytes": max_cache_bytes,
            "max_waiting": max_waiting,
            "max_step_tokens": max_step_tokens,
            "max_unread": max_unread,
            "name": name,
            **(names or DecoderNames())._asdict(),
        }
        self._native = _native.Generator.start(
            scope.runtime._native, scope._native, predictor._native, options
        )
        self.max_length, self.vocabulary_size, self.obstacle = self._native.facts()
        self.stop_tokens = tuple(stop)
        self._streams: set[weakref.ref[TokenStream]] = set()
        scope._adopt(self)

    def generate(
        self,
        prompt: ArrayLike | SupportsDLPack,
        *,
        max_tokens: int | None = None,
        temperature: float = 0.0,
        top_k: int | None = None,
        top_p: float = 1.0,
        seed: int | None = None,
        stop: ArrayLike | set[int] | frozenset[int] | None = None,
    ) -> TokenStream:
        """Starts a sequence from the token ids of `prompt`, without waiting.

        Args:
            max_tokens: The most new tokens. By default 256, or as many as `max_length` leaves.
            temperature: 0 takes the likeliest token. Otherwise the logits are divided by this, and
                a token is drawn.
            top_k: Draws only from this many of the likeliest tokens.
            top_p: Of those, draws only from the fewest whose probabilities add up to this.
            seed: The same seed, prompt and options give the same tokens. By default it is random.
            stop: The sequence ends after it has given one of these. By default, `stop_tokens`.
        """
        if max_tokens == 0:
            raise ValueError("max_tokens is 0, but must be at least 1")
        options = {
            "max_tokens": max_tokens,
            "temperature": temperature,
            "top_k": top_k,
            "top_p": top_p,
            "seed": int.from_bytes(os.urandom(8)) if seed is None else seed,
        }
        if isinstance(stop, set | frozenset):
            stop = list(stop)
        native = self._native.generate(prompt, self.stop_tokens if stop is None else stop, options)
        stream = TokenStream(native, self)
        self._streams.add(weakref.ref(stream, self._streams.discard))
        return stream

    def stop(self) -> None:
        """Refuses later sequences, and returns when the others end. They must be read meanwhile."""
        self._native.stop().wait()

    async def async_stop(self) -> None:
        """`stop`, for asyncio."""
        await finish(self._native.stop())

    def stats(self) -> GeneratorStats:
        """A snapshot of the counters. It never waits."""
        return GeneratorStats._make(self._native.stats())

    def _release(self) -> None:
        for reference in self._streams.copy():  # An open stream keeps the model's weights.
            if (stream := reference()) is not None:
                stream.close()
        super()._release()
