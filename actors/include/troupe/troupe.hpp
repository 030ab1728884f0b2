#pragma once

#include <troupe/autodiff.hpp>
#include <troupe/batches.hpp>
#include <troupe/checkpoint_directory.hpp>
#include <troupe/idx.hpp>
#include <troupe/init.hpp>
#include <troupe/nn.hpp>
#include <troupe/op.hpp>
#include <troupe/ops.hpp>
#include <troupe/optim.hpp>
#include <troupe/queue.hpp>
#include <troupe/runtime.hpp>
#include <troupe/session.hpp>
#include <troupe/summary_writer.hpp>
#include <troupe/supervisor.hpp>
#include <troupe/variable_store.hpp>
