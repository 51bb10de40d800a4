description: A linear policy for CartPole, by the cross-entropy method.
method: external
code: .
generations: 2
train:
  command: [python, train.py]
evaluate:
  command: [python, score.py]
  params: {env: CartPole-v1}  # The world that all contestants share. The trainer gets it too.
  gate: {score: return, batch: 100}  # Each batch of seeds is one call.
params:  # The agent's own. Try: sparring run recipe.yaml params.noise=0.2
  rounds: 4
  population: 24
  noise: 0.5
