#pragma once

#include <troupe/pipeline.hpp>

#include "actors/services/queues/records.hpp"

namespace troupe::detail {

/// What the row numbers of a pipeline stand for: positions in tensors, or in a data set.
class NumberedRows {
 public:
  static std::shared_ptr<const NumberedRows> of(Record columns);
  static std::shared_ptr<const NumberedRows> of(const DataRows& data);
  virtual ~NumberedRows() = default;

  virtual Index count() const = 0;
  virtual bool is_data_set() const = 0;
  /// What ranks must agree on.
  virtual std::string describe() const = 0;
  /// Those rows, as one batch.
  virtual Task<Record> gather(Worker self, std::span<const Index> rows,
                              std::shared_ptr<Ledger> ledger) const = 0;
  /// A record for each of the first few of `rows`.
  virtual Task<std::vector<Record>> first_records(Worker self, std::span<const Index> rows,
                                                  std::shared_ptr<Ledger> ledger) const = 0;
};

}  // namespace troupe::detail
