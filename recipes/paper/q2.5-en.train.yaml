# The base of the six Qwen runs in "Disentangling Continued Pre-Training" (Table 1): the shape and tokenizer of
# Qwen2.5-0.5B, trained from scratch on English. Run it first.
formatVersion: 1
config: Qwen/Qwen2.5-0.5B
text:
  eng_Latn: wikipedia:en
tokens: 5B
window: 2048
batch: 256
lr: 1e-4
warmup: 0.1
saveEvery: 1000
out: runs/q2.5-en
executor: torchrun
