# The study of the run that q2.5-en-zh.train.yaml makes.
formatVersion: 1
name: Q2.5-EN-ZH
base: ./runs/q2.5-en/checkpoint-9537
checkpoints: ./runs/q2.5-en-zh
languages: [eng_Latn, zho_Hans]
tasks:
  - sib200:zho_Hans
pooling: mean # The paper's rule. The study also gives the hub without attention sinks.
exact: true
out: studies/q2.5-en-zh
