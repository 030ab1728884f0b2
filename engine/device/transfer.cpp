#include "engine/device/transfer.hpp"

#include <cstring>

#include "engine/tensor/storage.hpp"

namespace troupe::detail {

Tensor Transfer::add(Tensor source, Ledger& ledger, const Origin& origin) {
  Tensor copy = allocate_tensor(source.type(), &ledger, origin);
  is_upload_ = !ledger.device().is_cpu();
  if (copy.size() == 0) return copy;
  pairs_.push_back({std::move(source), copy, bytes_});
  bytes_ += kernels::round_up(copy.type().bytes(), kernels::device::Backend::alignment);
  return copy;
}

bool Transfer::reserve(PinnedPool& pinned) {
  block_ = pinned.try_take(bytes_, nullptr);
  return block_ != nullptr;
}

void Transfer::issue(kernels::device::Backend& backend, PinnedPool& pinned) {
  using kernels::device::Stream;
  if (is_empty()) return;
  if (!block_) block_ = pinned.take(bytes_, nullptr);
  backend.order(Stream::compute, is_upload_ ? Stream::upload : Stream::download);
  for (const auto& [from, to, offset] : pairs_) {
    std::byte* staged = block_.get() + offset;
    if (is_upload_) {
      kernels::copy_bytes(from.bytes(), staged);
      backend.upload(mutable_data(to), staged, to.type().bytes());
    } else {
      backend.download(staged, mutable_data(from), to.type().bytes());
    }
  }
  if (!is_upload_) return;
  backend.order(Stream::upload, Stream::compute);
  backend.order(Stream::upload, Stream::download);
}

void Transfer::finish() {
  for (const auto& [from, to, offset] : pairs_) {
    if (!is_upload_) std::memcpy(mutable_data(to), block_.get() + offset, to.type().bytes());
  }
  *this = {};
}

}  // namespace troupe::detail
