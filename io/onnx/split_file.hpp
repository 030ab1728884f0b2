#pragma once

#include <stop_token>
#include <string>
#include <vector>

#include <troupe/tensor.hpp>

#include "engine/tensor/storage.hpp"
#include "io/files/file.hpp"

namespace troupe::detail::onnx {

/// What a field of an ONNX file holds, as far as that leads to the bytes of a tensor.
enum class Content : std::uint8_t { model, function, graph, node, attribute, tensor, raw, other };

Content content_of(Content message, std::uint64_t field);

/// An ONNX file whose large tensors were read straight into memory of their own, so that loading
/// never holds them twice.
struct SplitFile {
  /// The model's message. In place of its raw bytes, a large tensor has an integer field of the
  /// same number, which is a position in `blobs`.
  std::string message;
  std::vector<Tensor> blobs;  ///< Of u8.
};

/// Reads all of `file`, once and in order. Damage stays in the message, for the parser to report.
/// Throws `Errc::cancelled` soon after `stop` is requested. The blobs are charged to `ledger`, if
/// that is not null, before they are read.
SplitFile read_split(File& file, const std::stop_token& stop, Ledger* ledger);

}  // namespace troupe::detail::onnx
