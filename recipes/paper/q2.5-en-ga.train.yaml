# Q2.5-EN-GA of "Disentangling Continued Pre-Training" (Table 2): Irish with English mixed in.
# The paper gives no order. To put English first, replace mix with:
#   phases: [{ eng_Latn: 300M }, { gle_Latn: 1.5B }]
formatVersion: 1
base: ./runs/q2.5-en/checkpoint-9537
text:
  eng_Latn: wikipedia:en
  gle_Latn: wikipedia:ga
heldOut:
  eng_Latn: moscar:eng_Latn
mix:
  eng_Latn: 300M
  gle_Latn: 1.5B
window: 2048
batch: 256
lr: 1e-4
warmup: 0.1
saveEvery: 300
out: runs/q2.5-en-ga
executor: torchrun
