#pragma once

#include <troupe/pipeline.hpp>

#include "actors/services/queues/records.hpp"

namespace troupe::detail {

/// The table that a pipeline's row numbers refer to: either tensors in memory or a data set.
class NumberedRows {
 public:
  static std::shared_ptr<const NumberedRows> of(Record columns);
  static std::shared_ptr<const NumberedRows> of(const DataRows& data);
  virtual ~NumberedRows() = default;

  virtual Index count() const = 0;
  virtual bool is_data_set() const = 0;
  /// A description of the table, which the ranks compare to check that they have the same input.
  virtual std::string describe() const = 0;
  /// Copies `rows` into one batch.
  virtual Task<Record> gather(Worker self, std::span<const Index> rows,
                              std::shared_ptr<Ledger> ledger) const = 0;
  /// Returns one record for each of the first few of `rows`, and at least one record. The caller
  /// asks again for the rest.
  virtual Task<std::vector<Record>> first_records(Worker self, std::span<const Index> rows,
                                                  std::shared_ptr<Ledger> ledger) const = 0;
};

}  // namespace troupe::detail
