# The study of the run that q2.5-ga.train.yaml makes.
formatVersion: 1
name: Q2.5-GA
base: ./runs/q2.5-en/checkpoint-9537
checkpoints: ./runs/q2.5-ga
languages: [eng_Latn, gle_Latn]
tasks:
  - sib200:gle_Latn
pooling: mean # The paper's rule. The study also gives the hub without attention sinks.
exact: true
out: studies/q2.5-ga
