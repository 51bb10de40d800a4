description: Orders bread for a shop.
method: ppo
generations: 2
env:
  id: shop:Shop  # The class Shop in shop.py, or a registered id such as CartPole-v1.
  options: {price: 3.0}
train:
  env_steps: 40000
evaluate:
  gate: {margin: 1}  # A challenger must earn at least this much more than the champion,
  floors:
    - {score: sum/unserved, at_most: 30}  # and must not send too many customers away.
