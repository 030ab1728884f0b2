#pragma once

#include <string>

/// The largest difference from the expected outputs of the MLP in `folder`.
double largest_error(const std::string& folder);
