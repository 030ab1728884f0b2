#pragma once

// Reinforcement learning. docs/rl.md is the guide.
#include <troupe/rl/agent.hpp>
#include <troupe/rl/collector.hpp>
#include <troupe/rl/normalizer.hpp>
#include <troupe/rl/off_policy.hpp>
#include <troupe/rl/ppo_loss.hpp>
#include <troupe/rl/replay_buffer.hpp>
#include <troupe/rl/settings.hpp>
#include <troupe/rl/tasks.hpp>
#include <troupe/rl/video.hpp>
#include <troupe/rl/weight_publisher.hpp>
#include <troupe/troupe.hpp>
