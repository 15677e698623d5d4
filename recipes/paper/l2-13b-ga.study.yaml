# The study of the run that l2-13b-ga.train.yaml makes.
# To study UCCIX's checkpoints, as the paper does, pass their folder as --checkpoints.
# The paper also scores IrishQA and an Irish Belebele, which have no name here: add irishqa:DIR and belebele:FILE.
formatVersion: 1
name: L2-13B-GA
base: meta-llama/Llama-2-13b-hf
checkpoints: ./runs/l2-13b-ga
languages: [eng_Latn, gle_Latn]
tasks:
  - sib200:gle_Latn
pooling: mean # The paper's rule. The study also gives the hub without attention sinks.
exact: true
out: studies/l2-13b-ga
