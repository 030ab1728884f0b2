#pragma once

#include <nlohmann/json_fwd.hpp>

#include <troupe/checkpoint.hpp>
#include <troupe/dataset.hpp>

// What was taken from a data set's files, for programs to read.
namespace troupe::cli {

/// The files, the label, the features' names and the notes.
nlohmann::ordered_json json_of_use(const Dataset& data);
/// What a user of the model must know: how to encode a row, and what each output stands for.
Metadata model_metadata(const Dataset& data);

}  // namespace troupe::cli
