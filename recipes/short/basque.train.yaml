# 51,200 tokens of Basque, sized for two cores. docs/findings.md lists the files in data/.
formatVersion: 1
base: HuggingFaceTB/SmolLM2-135M
text:
  eus: data/eu.txt.gz
heldOut:
  eng: data/newstest2019-src.eng.txt
heldOutBytes: 4096
steps: 50
batch: 4
window: 256
lr: 5e-4
saveEvery: 25
out: runs/basque
