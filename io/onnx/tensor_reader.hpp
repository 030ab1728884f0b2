#pragma once

#include "io/arrays/elements.hpp"
#include "io/onnx/proto.hpp"
#include "io/onnx/wire.hpp"

namespace troupe::detail::onnx {

struct StoredTensor {
  std::string name;
  Tensor tensor{};  ///< It is null if troupe lacks its type.
  std::optional<Packing> packing{};
};

/// Reads the tensors of one model, wherever their elements are kept.
class TensorReader {
 public:
  /// `blobs` are those of a `SplitFile`. Other tensors are charged to `ledger`, unless it is null.
  TensorReader(std::optional<Path> model, MissingFeatures& missing, std::vector<Tensor> blobs = {},
               Ledger* ledger = nullptr)
      : model_(std::move(model)), missing_(missing), blobs_(std::move(blobs)), ledger_(ledger) {}

  StoredTensor read(Reader message, bool may_be_packed);

 private:
  Tensor read_external(const std::string& name, DType type, const Shape& shape,
                       const Metadata& place);
  Tensor take_blob(Index number);
  Path locate(const std::string& location) const;

  std::optional<Path> model_;
  MissingFeatures& missing_;
  std::vector<Tensor> blobs_;
  Ledger* ledger_;
  std::map<Path, Index> bytes_taken_;
};

}  // namespace troupe::detail::onnx
