# L2-13B-GA of "Disentangling Continued Pre-Training" (Table 2): Llama 2 13B, continued on Irish.
# The paper did not train this run. It studied UCCIX's checkpoints, which have other text and a larger vocabulary.
# This recipe has their token count, with the settings of the other runs.
formatVersion: 1
base: meta-llama/Llama-2-13b-hf
text:
  gle_Latn: wikipedia:ga
heldOut:
  eng_Latn: moscar:eng_Latn
tokens: 1.5B
window: 4096
batch: 88
lr: 1e-4
warmup: 0.1
saveEvery: 300
out: runs/l2-13b-ga
executor: torchrun
