#pragma once

// For tests, with GoogleTest. Link `troupe::testkit`. docs/testing.md is the guide.
#include <troupe/testkit/explore.hpp>
#include <troupe/testkit/gradient_check.hpp>
#include <troupe/testkit/matchers.hpp>
#include <troupe/testkit/probe.hpp>
#include <troupe/testkit/stage.hpp>
#include <troupe/testkit/summaries.hpp>
#include <troupe/troupe.hpp>
