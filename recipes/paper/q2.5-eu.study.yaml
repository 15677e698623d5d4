# The study of the run that q2.5-eu.train.yaml makes.
formatVersion: 1
name: Q2.5-EU
base: ./runs/q2.5-en/checkpoint-9537
checkpoints: ./runs/q2.5-eu
languages: [eng_Latn, eus_Latn]
tasks:
  - sib200:eus_Latn
pooling: mean # The paper's rule. The study also gives the hub without attention sinks.
exact: true
out: studies/q2.5-eu
