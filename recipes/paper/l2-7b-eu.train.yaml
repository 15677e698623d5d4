# L2-7B-EU of "Disentangling Continued Pre-Training" (Table 2): Llama 2 7B, continued on Basque.
formatVersion: 1
base: meta-llama/Llama-2-7b-hf
text:
  eus_Latn: wikipedia:eu
heldOut:
  eng_Latn: moscar:eng_Latn
tokens: 4.7B
window: 4096
batch: 112
lr: 1e-4
warmup: 0.1
saveEvery: 600
out: runs/l2-7b-eu
executor: torchrun
