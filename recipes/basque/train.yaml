# 102,400 tokens of Basque. The arms of experiment.yaml start from these keys.
formatVersion: 1
base: HuggingFaceTB/SmolLM2-135M
text:
  eus: data/eu.txt.gz
# News, which no arm trains on and the repair is not fitted on.
heldOut:
  eus: data/newstest2019-ref.eus.txt
  eng: data/newstest2019-src.eng.txt
heldOutBytes: 8192
steps: 100
batch: 4
window: 256
lr: 3e-4
saveEvery: 50
# This needs PyTorch, and is for speed on a processor with bfloat16 instructions. Without it, Node alone does the work.
engine: torch
precision: bfloat16
