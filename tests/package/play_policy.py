"""Follows the README's lines in .ci/try-wheel: ONNX Runtime plays their exported policy."""

import gymnasium
import onnxruntime

import troupe

session, env = onnxruntime.InferenceSession("policy.onnx"), gymnasium.make("CartPole-v1")
returns = []
for episode in range(5):
    observation, _ = env.reset(seed=None if episode else 0)
    total, is_over = 0.0, False
    while not is_over:
        action = session.run(["action"], {"observations": observation[None]})[0][0]
        observation, reward, terminated, truncated, _ = env.step(action)
        total, is_over = total + float(reward), terminated or truncated
    returns.append(total)

trained = troupe.rl.Agent("CartPole-v1", checkpoint="runs/pole").evaluate(5, seed=0)
print(returns, trained.returns)
assert returns == trained.returns and trained.mean_return > 200
