#include "actors/services/queues/numbered_rows.hpp"

#include "io/datasets/row_view.hpp"

namespace troupe::detail {
namespace {

constexpr Index most_records_at_once = 64;

class TensorRows final : public NumberedRows {
 public:
  explicit TensorRows(Record columns)
      : columns_(std::move(columns)), count_(count_rows(columns_)) {}

  Index count() const override { return count_; }
  bool is_data_set() const override { return false; }

  std::string describe() const override {
    std::string types;
    for (const Tensor& column : columns_)
      types += (types.empty() ? "" : ", ") + to_string(column.type());
    return types;
  }

  Task<Record> gather(Worker /*self*/, std::span<const Index> rows,
                      std::shared_ptr<Ledger> ledger) const override {
    co_return gather_rows(columns_, rows, ledger.get());
  }

  Task<std::vector<Record>> first_records(Worker /*self*/, std::span<const Index> rows,
                                          std::shared_ptr<Ledger> /*ledger*/) const override {
    std::vector<Record> records;
    for (const Index row : rows.first(std::min(std::ssize(rows), most_records_at_once)))
      records.push_back(row_of(columns_, row));
    co_return records;
  }

 private:
  Record columns_;
  Index count_;
};

class DataSetRows final : public NumberedRows {
 public:
  explicit DataSetRows(DataRows data) : data_(std::move(data)), view_(RowView::of(data_)) {}

  Index count() const override { return view_.size(); }
  bool is_data_set() const override { return true; }
  std::string describe() const override { return view_.describe(); }

  Task<Record> gather(Worker self, std::span<const Index> rows,
                      std::shared_ptr<Ledger> ledger) const override {
    if (view_.is_in_memory()) co_return view_.gather(rows, ledger.get());
    auto read = [data = data_, numbers = std::vector(rows.begin(), rows.end()), ledger] {
      return RowView::of(data).gather(numbers, ledger.get());
    };
    Record batch = co_await self.async_run_blocking(std::move(read));
    co_return batch;
  }

  Task<std::vector<Record>> first_records(Worker self, std::span<const Index> rows,
                                          std::shared_ptr<Ledger> ledger) const override {
    // Each record is a view that keeps its whole batch alive, so the batches are kept small.
    constexpr Index most_bytes = 1 << 14;
    const Index count = std::min(
        {std::ssize(rows), most_records_at_once, 1 + (most_bytes / view_.feature_bytes())});
    const Record batch = co_await gather(std::move(self), rows.first(count), std::move(ledger));
    std::vector<Record> records;
    records.reserve(count);
    for (Index row = 0; row < count; ++row) records.push_back(row_of(batch, row));
    co_return records;
  }

 private:
  DataRows data_;
  const RowView& view_;
};

}  // namespace

std::shared_ptr<const NumberedRows> NumberedRows::of(Record columns) {
  return std::make_shared<const TensorRows>(std::move(columns));
}

std::shared_ptr<const NumberedRows> NumberedRows::of(const DataRows& data) {
  return std::make_shared<const DataSetRows>(data);
}

}  // namespace troupe::detail
