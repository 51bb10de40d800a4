description: A linear policy for CartPole, by the cross-entropy method.
method: external
code: .
generations: 2
train:
  command: [python, train.py]
evaluate:
  command: [python, score.py]
  gate: {score: return}
params:  # Your own. Try: sparring run recipe.yaml params.noise=0.2
  env: CartPole-v1
  rounds: 4
  population: 24
  noise: 0.5
