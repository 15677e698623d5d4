# 204,800 tokens of Basque. Every arm of experiment.yaml follows this, at the rate that its search finds.
formatVersion: 1
base: HuggingFaceTB/SmolLM2-135M
text:
  eus: data/eu.txt.gz
heldOut:
  eng: data/newstest2019-src.eng.txt
heldOutBytes: 8192
steps: 200
batch: 4
window: 256
saveEvery: 40
