#pragma once

#include <troupe/ops/assign.hpp>
#include <troupe/ops/attention.hpp>
#include <troupe/ops/control.hpp>
#include <troupe/ops/elementwise.hpp>
#include <troupe/ops/image.hpp>
#include <troupe/ops/layout.hpp>
#include <troupe/ops/loss.hpp>
#include <troupe/ops/matmul.hpp>
#include <troupe/ops/normalize.hpp>
#include <troupe/ops/random.hpp>
#include <troupe/ops/recurrent.hpp>
#include <troupe/ops/reduce.hpp>
#include <troupe/ops/summary.hpp>
