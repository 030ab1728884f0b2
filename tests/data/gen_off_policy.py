"""Updates of Stable-Baselines3's SAC, TD3 and DQN on one fixed minibatch, with fixed noise."""
import gymnasium as gym
import numpy as np
import torch
from stable_baselines3 import DQN, SAC, TD3
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.type_aliases import ReplayBufferSamples

from common import Store, versions, write_json

ROWS, UPDATES, RATE, EPSILON, TAU = 16, 6, 0.1, 0.1, 0.25
LOW, HIGH = np.float32([-2, 18]), np.float32([4, 26])
torch.manual_seed(1)
store = Store()
observations, next_observations = torch.randn(ROWS, 3), torch.randn(ROWS, 3)
rewards, noise = 2 * torch.randn(ROWS, 1), 2 * torch.randn(ROWS, 2)
units, choices = 2 * torch.rand(ROWS, 2) - 1, torch.randint(4, (ROWS, 1))
dones = (torch.rand(ROWS, 1) < 0.25).float()
discounts = 0.9 ** torch.randint(1, 4, (ROWS, 1)).float()  # As after one to three rewards.
for key, value in dict(observations=observations, next_observations=next_observations, noise=noise,
                       rewards=rewards[:, 0], discounts=((1 - dones) * discounts)[:, 0], choices=choices[:, 0],
                       numbers=(LOW + HIGH) / 2 + (HIGH - LOW) / 2 * units.numpy()).items():
    store.put(key, value)


def make(algorithm, actions, **options):
    env = gym.Env()
    env.observation_space, env.action_space = gym.spaces.Box(-9, 9, (3,)), actions
    model = algorithm("MlpPolicy", env, learning_rate=RATE, buffer_size=1, seed=2, device="cpu",
                      policy_kwargs=dict(net_arch=[8], optimizer_kwargs=dict(eps=EPSILON)), **options)
    model.set_logger(Logger(None, []))
    taken = choices if algorithm is DQN else units
    model.replay_buffer.sample = lambda *_, **__: ReplayBufferSamples(
        observations, taken, next_observations, dones, rewards, discounts)
    return model


def head(name, hidden, output):
    return {f"{name}/hidden0": hidden, f"{name}/output": output}


def critics(critic, prefix=""):
    return head(prefix + "critic0", *critic.qf0[::2]) | head(prefix + "critic1", *critic.qf1[::2])


def run(name, model, layers, targets, losses, others=dict):
    def put_weights(when, named):
        for scope, layer in named.items():
            store.put(f"{name}/{when}/{scope}/weights", layer.weight.t())
            store.put(f"{name}/{when}/{scope}/bias", layer.bias)

    put_weights("before", layers)
    logged = []
    torch.distributions.normal._standard_normal = lambda *_, **__: noise
    torch.Tensor.normal_ = lambda self, mean, deviation: mean + deviation * noise
    for _ in range(UPDATES):
        model.train(1, ROWS)
        values = model.logger.name_to_value
        logged.append({f"loss/{ours}": float(values[f"train/{theirs}"])
                       for ours, theirs in losses.items() if f"train/{theirs}" in values})
    del torch.Tensor.normal_
    put_weights("after", layers | targets)
    for key, value in others().items():
        store.put(f"{name}/after/{key}", value)
    return logged


box, target, index = gym.spaces.Box(LOW, HIGH), "agent/target/", {}
sac = make(SAC, box, tau=TAU)
sac.ent_coef_optimizer.param_groups[0]["eps"] = EPSILON
sac.actor.log_std.bias.data -= 1.5  # So that tanh does not saturate, where the formulas' guards differ.
index["sac"] = run("sac", sac, head("policy", sac.actor.latent_pi[0], sac.actor.mu) | critics(sac.critic) |
                   {"policy/deviation": sac.actor.log_std}, critics(sac.critic_target, target),
                   dict(critic="critic_loss", actor="actor_loss", alpha="ent_coef"),
                   lambda: {"agent/log_alpha": sac.log_ent_coef[0]})

td3 = make(TD3, box, tau=TAU)
index["td3"] = run("td3", td3, head("policy", *td3.actor.mu[::2]) | critics(td3.critic),
                   head(target + "policy", *td3.actor_target.mu[::2]) | critics(td3.critic_target, target),
                   dict(critic="critic_loss", actor="actor_loss"))

for name in "dqn", "double_dqn":
    dqn = make(DQN, gym.spaces.Discrete(4), max_grad_norm=0.3)
    if name == "double_dqn":  # Stable-Baselines3 lacks it, so its target offers only the online network's choice.
        plain = dqn.q_net_target.forward
        dqn.q_net_target.forward = lambda x: plain(x).gather(1, dqn.q_net(x).argmax(1, keepdim=True))
    index[name] = run(name, dqn, head("action_values", *dqn.q_net.q_net[::2]), {}, dict(value="loss"))
assert abs(index["dqn"][-1]["loss/value"] - index["double_dqn"][-1]["loss/value"]) > 5e-3

store.save("off_policy.safetensors")
write_json("off_policy.json", {"tools": versions("stable_baselines3", "torch"), "rate": RATE, "epsilon": EPSILON,
                               "tau": TAU, "low": LOW, "high": HIGH, "losses": index})
