# 30,720 tokens of Basque news. fetch.sh gets the text. The arms of experiment.yaml start from these keys.
formatVersion: 1
base: HuggingFaceTB/SmolLM2-135M
text:
  eus: data/train.txt
# Text of another source, which no arm trains on and the repair is not fitted on.
heldOut:
  eus: data/eus_Latn.dev
  eng: data/eng_Latn.dev
heldOutBytes: 6144
steps: 60
batch: 2
window: 256
lr: 5e-4
saveEvery: 60
