#include "actors/services/queues/records.hpp"

#include "engine/tensor/fail.hpp"
#include "engine/tensor/shapes.hpp"
#include "engine/tensor/storage.hpp"
#include "kernels/core/bytes.hpp"
#include "kernels/cpu/indexing.hpp"

namespace troupe {
namespace detail {

Index count_rows(const Record& columns) {
  if (columns.empty()) fail(Errc::invalid_argument, "rows need at least one column");
  const Index rows = columns[0].shape()[0];
  for (const Tensor& column : columns) {
    if (column.shape()[0] == rows) continue;
    fail(Errc::shape_mismatch, "the columns {} and {} differ in rows", columns[0].type(),
         column.type());
  }
  return rows;
}

Record slice_rows(const Record& columns, Index begin, Index end) {
  Record part;
  for (const Tensor& column : columns) part.push_back(column.rows(begin, end));
  return part;
}

Record row_of(const Record& columns, Index row) {
  Record one = slice_rows(columns, row, row + 1);
  for (Tensor& part : one) part = part.reshape(sub_shape(part.shape(), 1, part.shape().rank()));
  return one;
}

Record gather_rows(const Record& columns, std::span<const Index> rows, Ledger* ledger) {
  const Index count = std::ssize(rows);
  Record batch;
  for (const Tensor& column : columns) {
    const Tensor& result = batch.emplace_back(
        allocate_tensor({column.dtype(), with_dim(column.shape(), 0, count)}, ledger, {"batch"}));
    kernels::gather({column.dtype(), around(column.shape(), 0, 1), count}, mutable_data(column),
                    rows.data(), mutable_data(result), {0, count});
  }
  return batch;
}

Tensor concat_rows(std::span<const Tensor> parts) {
  if (parts.size() == 1) return parts[0];
  Index rows = 0;
  for (const Tensor& part : parts) rows += part.shape()[0];
  Tensor all = allocate_tensor({parts[0].dtype(), with_dim(parts[0].shape(), 0, rows)});
  auto* out = static_cast<std::byte*>(mutable_data(all));
  for (const Tensor& part : parts) out = kernels::copy_bytes(part.bytes(), out);
  return all;
}

Record stack_rows(std::span<const Record> records, Ledger* ledger) {
  if (records.empty()) fail(Errc::invalid_argument, "there are no records to stack");
  for (const Record& record : records) {
    if (record.size() == records[0].size()) continue;
    fail(Errc::shape_mismatch, "records of {} and {} tensors cannot be stacked", records[0].size(),
         record.size());
  }
  Record batch;
  for (std::size_t field = 0; field < records[0].size(); ++field) {
    const TensorType& type = records[0][field].type();
    const Tensor& result = batch.emplace_back(allocate_tensor(
        {type.dtype, with_rows(std::ssize(records), type.shape)}, ledger, {"batch"}));
    auto* out = static_cast<std::byte*>(mutable_data(result));
    for (const Record& record : records) {
      if (record[field].type() != type) {
        fail(Errc::shape_mismatch, "tensor {} is {} in one record and {} in another", field, type,
             record[field].type());
      }
      out = kernels::copy_bytes(record[field].bytes(), out);
    }
  }
  return batch;
}

}  // namespace detail

Record stack_records(std::span<const Record> records) {
  return detail::stack_rows(records, nullptr);
}

}  // namespace troupe
