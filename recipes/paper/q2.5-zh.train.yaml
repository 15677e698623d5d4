# Q2.5-ZH of "Disentangling Continued Pre-Training" (Table 2): the English base, continued on Chinese.
formatVersion: 1
base: ./runs/q2.5-en/checkpoint-9537
text:
  zho_Hans: wikipedia:zh
heldOut:
  eng_Latn: moscar:eng_Latn
tokens: 1.5B
window: 2048
batch: 256
lr: 1e-4
warmup: 0.1
saveEvery: 300
out: runs/q2.5-zh
executor: torchrun
