"""A writer of TensorBoard's logs, with the arguments of PyTorch's."""

from __future__ import annotations

import math
import os
import time
from _thread import RLock
from typing import TYPE_CHECKING, Any, Self

from . import _process
from ._native import Error
from ._native import SummaryWriter as NativeWriter
from ._runtime import Runtime, or_default

if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping
    from typing import SupportsFloat, SupportsInt

    from ._native import Call

_opening_lock = RLock()


def _renew_lock() -> None:
    global _opening_lock
    _opening_lock = RLock()


os.register_at_fork(after_in_child=_renew_lock)


class SummaryWriter:
    """Writes event files for TensorBoard, in place of `torch.utils.tensorboard.SummaryWriter`.

    It owns no thread, keeps no file open, and may be used from any thread. Values may be Python's
    numbers, NumPy's arrays or PyTorch's tensors. Events reach the file within a second, on `flush`
    and `close`, and when Python exits. A child process may use its parent's writer, and then writes
    a file of its own in the same folder.

    In each method, `global_step` is the position on TensorBoard's x axis, and None means 0.
    `walltime` is the event's time in seconds since 1970, and None means now.

    Args:
        log_dir: The run's folder. By default, `runs/DATE_TIME_HOST` followed by `comment`.
        comment: Ends the name of the default folder.
        purge_step: Makes TensorBoard forget what earlier jobs logged here from this step on.
        max_queue: Has no effect.
        flush_secs: Has no effect.
        filename_suffix: Ends the name of each event file.
    """

    def __init__(
        self,
        log_dir: str | os.PathLike[str] | None = None,
        comment: str = "",
        purge_step: int | None = None,
        max_queue: int = 10,
        flush_secs: float = 120,
        filename_suffix: str = "",
        *,
        runtime: Runtime | None = None,
    ) -> None:
        if not log_dir:
            name = f"{time.strftime('%b%d_%H-%M-%S')}_{os.uname().nodename}{comment}"
            log_dir = os.path.join("runs", name)
        self.log_dir = os.fsdecode(log_dir)
        scheme, separator, _ = self.log_dir.partition("://")
        if separator and scheme.isalnum():
            raise ValueError(f"troupe writes only to local folders, and {self.log_dir} is a URL")
        self.purge_step = purge_step
        self.max_queue = max_queue
        self.flush_secs = flush_secs
        self.filename_suffix = filename_suffix
        # The file is opened anew for each write, and the working directory may have changed.
        self._folder = os.path.realpath(self.log_dir)
        self._runtime = runtime
        self._forks = _process.forks
        self._native: NativeWriter | None = None
        self._buffered: NativeWriter | None = None  # The same, unless each event is flushed.
        native = self._open()
        if purge_step is not None:
            for _ in range(2):  # TensorBoard ignores the first mark in a run.
                self._log(native.mark_start(_step(purge_step)))

    def get_logdir(self) -> str:
        """The run's folder."""
        return self.log_dir

    def add_scalar(
        self,
        tag: str,
        scalar_value: Any,
        global_step: SupportsInt | None = None,
        walltime: float | None = None,
        new_style: bool = False,
        double_precision: bool = False,
    ) -> None:
        """Logs a number, or an array that holds just one, as a float32.

        With `new_style` it is stored as TensorFlow 2 stores it, and with `double_precision` too, as
        a float64.
        """
        value = scalar_value if type(scalar_value) is float else _number(scalar_value)
        if walltime is None and not new_style:
            native = self._buffered
            if native is not None and native.try_scalar(tag, value, global_step):
                return
        native, tag, step = self._open(walltime), _text(tag, "a tag"), _step(global_step)
        if new_style:
            self._log(native.tensor_scalar(tag, value, bool(double_precision), step))
        else:
            self._log_scalar(native, tag, value, step)

    def add_scalars(
        self,
        main_tag: str,
        tag_scalar_dict: Mapping[str, Any],
        global_step: SupportsInt | None = None,
        walltime: float | None = None,
    ) -> None:
        """Logs several curves of one chart. Each is a run, in the subfolder `MAIN_TAG_NAME`."""
        prefix, step = _text(main_tag, "a tag").replace("/", "_"), _step(global_step)
        native = self._open(time.time() if walltime is None else walltime)
        for name, value in _items(tag_scalar_dict, "tag_scalar_dict"):
            self._log_scalar(native.run(f"{prefix}_{name}"), main_tag, _number(value), step)

    def add_histogram(
        self,
        tag: str,
        values: Any,
        global_step: SupportsInt | None = None,
        bins: Any = "tensorflow",
        walltime: float | None = None,
        max_bins: int | None = None,
    ) -> None:
        """Logs how `values` are distributed.

        `bins` is "tensorflow", for bins that widen away from zero, or whatever `numpy.histogram`
        takes. Neighbouring bins are merged if there are more than `max_bins`. NaN and infinities
        are left out, and counted in the scalar `TAG/non_finite`.
        """
        with _process.loading:
            from ._summary_arrays import histogram

        native, tag, step = self._open(walltime), _text(tag, "a tag"), _step(global_step)
        binned, non_finite = histogram(values, bins, max_bins)
        self._log(native.histogram(tag, *binned, step))
        if non_finite > 0:
            self._log_scalar(native, f"{tag}/non_finite", float(non_finite), step)

    def add_histogram_raw(
        self,
        tag: str,
        min: SupportsFloat,
        max: SupportsFloat,
        num: SupportsFloat,
        sum: SupportsFloat,
        sum_squares: SupportsFloat,
        bucket_limits: Any,
        bucket_counts: Any,
        global_step: SupportsInt | None = None,
        walltime: float | None = None,
    ) -> None:
        """Logs a histogram that you have counted. Each bucket has an upper limit and a count."""
        with _process.loading:
            from ._summary_arrays import as_floats

        native, tag, step = self._open(walltime), _text(tag, "a tag"), _step(global_step)
        totals = _number(min), _number(max), _number(num), _number(sum), _number(sum_squares)
        buckets = as_floats(bucket_limits), as_floats(bucket_counts)
        self._log(native.histogram(tag, *totals, *buckets, step))

    def add_image(
        self,
        tag: str,
        img_tensor: Any,
        global_step: SupportsInt | None = None,
        walltime: float | None = None,
        dataformats: str = "CHW",
    ) -> None:
        """Logs an image. uint8 runs from 0 to 255, and every other type from 0 to 1.

        `dataformats` gives the order of the axes, as "CHW", "HWC" or "HW".
        """
        with _process.loading:
            from ._summary_arrays import pixels

        native, tag, step = self._open(walltime), _text(tag, "a tag"), _step(global_step)
        self._log(native.image(tag, pixels(img_tensor, dataformats), step))

    def add_images(
        self,
        tag: str,
        img_tensor: Any,
        global_step: SupportsInt | None = None,
        walltime: float | None = None,
        dataformats: str = "NCHW",
    ) -> None:
        """Logs a batch of images as one picture, with eight in a row. See `add_image`."""
        self.add_image(tag, img_tensor, global_step, walltime, dataformats)

    def add_text(
        self,
        tag: str,
        text_string: str,
        global_step: SupportsInt | None = None,
        walltime: float | None = None,
        *,
        verbatim: bool = False,
    ) -> None:
        """Logs Markdown under `TAG/text_summary`. With `verbatim`, it is shown just as it is."""
        native, tag, step = self._open(walltime), _text(tag, "a tag"), _step(global_step)
        text = _text(text_string, "the text")
        self._log(native.text(f"{tag}/text_summary", text, bool(verbatim), step))

    def add_hparams(
        self,
        hparam_dict: Mapping[str, Any],
        metric_dict: Mapping[str, Any],
        hparam_domain_discrete: Mapping[str, Iterable[Any]] | None = None,
        run_name: str | None = None,
        global_step: SupportsInt | None = None,
    ) -> None:
        """Adds a row to TensorBoard's HParams table.

        Args:
            hparam_dict: The settings, which are booleans, numbers or text. None is left out.
            metric_dict: The results, which are logged as scalars at `global_step`.
            hparam_domain_discrete: For some of the settings, all the values that the sweep tries.
            run_name: The row's subfolder, by default the time. "." is the writer's own folder.
        """
        settings = {
            name: _setting(name, value)
            for name, value in _items(hparam_dict, "hparam_dict")
            if value is not None
        }
        domains = {
            name: [_setting(name, value) for value in domain]
            for name, domain in _items(hparam_domain_discrete or {}, "hparam_domain_discrete")
        }
        metrics = {tag: _number(value) for tag, value in _items(metric_dict, "metric_dict")}
        step, native = _step(global_step), self._open()
        folder = os.path.realpath(os.path.join(self._folder, run_name or str(time.time())))
        if folder != self._folder:
            with SummaryWriter(folder, runtime=self._runtime) as row:
                row.add_hparams(settings, metrics, domains, ".", step)
            return
        self._log(native.trial(settings, list(metrics), domains))
        for tag, value in metrics.items():
            self._log_scalar(native, tag, value, step)

    def flush(self) -> None:
        """Writes every event so far. Raises `FileError` if any were lost since the last flush."""
        self._flush(self._native)

    def close(self) -> None:
        """Flushes. If you log again, the writer starts a new file in the same folder."""
        native = self._native
        try:
            self._flush(native)
        finally:
            with _opening_lock:
                if self._native is native:
                    self._native = self._buffered = None
        self._flush(native)  # Another thread may have logged meanwhile.

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        """A pickled writer opens the same folder again, on the default runtime."""
        return {**self.__dict__, "_runtime": None, "_native": None, "_buffered": None}

    def __repr__(self) -> str:
        return f"<troupe.SummaryWriter {self.log_dir!r}>"

    def _open(self, walltime: float | None = None) -> NativeWriter:
        """This process's native writer, whose events bear `walltime`."""
        native = self._native
        if native is None or self._forks != _process.forks:
            os.makedirs(self._folder, exist_ok=True)
            # Outside the lock, since a finalizer that closes a writer can run inside this call's.
            runtime = or_default(self._runtime if self._forks == _process.forks else None)
            with _opening_lock:
                if self._forks != _process.forks:
                    self._runtime = self._native = self._buffered = None
                    self._forks = _process.forks
                native = self._native or self._start(runtime)
        return native if walltime is None else native.at(_number(walltime))

    def _start(self, runtime: Runtime) -> NativeWriter:
        folder, suffix = os.fsencode(self._folder), os.fsencode(self.filename_suffix)
        native = NativeWriter(runtime._native, folder, suffix)
        self._buffered = None if _process.may_end_abruptly() else native
        self._native = native
        return native

    def _log(self, call: Call[None]) -> None:
        call.wait()
        if self._buffered is None:
            self.flush()

    def _log_scalar(self, native: NativeWriter, tag: str, value: float, step: int) -> None:
        if self._buffered is None or not native.try_scalar(tag, value, step):
            self._log(native.scalar(tag, value, step))

    def _flush(self, native: NativeWriter | None) -> None:
        if native is None or self._forks != _process.forks:
            return
        try:
            native.flush().wait()
        except Error as error:
            if error.code != "cancelled":  # A runtime that has stopped has written everything.
                raise


def _text(value: object, what: str) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{what} must be a str, not {type(value).__name__}")
    if not value.isascii():
        value.encode()  # A lone surrogate raises UnicodeEncodeError, which is a ValueError.
    return value


def _items(mapping: Mapping[str, Any], what: str) -> list[tuple[str, Any]]:
    if not hasattr(mapping, "items"):
        raise TypeError(f"{what} must be a dict, not {type(mapping).__name__}")
    return [(_text(key, f"a key of {what}"), value) for key, value in mapping.items()]


def _step(value: SupportsInt | None) -> int:
    if value is None:
        return 0
    step = value if type(value) is int else _only_element(value)
    if not hasattr(step, "__int__"):
        raise TypeError(f"a step must be an integer, not {type(step).__name__}")
    if not -(2**63) <= step < 2**63:
        raise ValueError(f"the step {step} is not a 64-bit integer")
    return int(step)


def _only_element(value: Any) -> Any:
    """The element of an array, as a Python value. Anything else is returned as it is."""
    shape = getattr(value, "shape", None)
    if shape is None:
        return value
    if shape and math.prod(shape) != 1:
        raise ValueError(f"an array of shape {tuple(shape)} is not a single number")
    if hasattr(value, "item"):
        return value.item()
    with _process.loading:
        from ._summary_arrays import as_array

    return as_array(value).item()


def _number(value: Any) -> float:
    element = _only_element(value)
    if not hasattr(element, "__float__"):
        raise TypeError(f"a number is needed, not {type(element).__name__}")
    return float(element)


def _setting(name: str, value: Any) -> bool | float | str:
    element = _only_element(value)
    if isinstance(element, bool):
        return element
    if isinstance(element, str):
        return _text(element, name)
    if not hasattr(element, "__float__"):
        raise TypeError(f"{name!r} must be a bool, a number or a str, not {type(element).__name__}")
    return float(element)
