# The study of the run that l2-7b-eu.train.yaml makes.
formatVersion: 1
name: L2-7B-EU
base: meta-llama/Llama-2-7b-hf
checkpoints: ./runs/l2-7b-eu
languages: [eng_Latn, eus_Latn]
tasks:
  - sib200:eus_Latn
  - belebele:eus_Latn
pooling: mean # The paper's rule. The study also gives the hub without attention sinks.
exact: true
out: studies/l2-7b-eu
