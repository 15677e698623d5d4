# The study of the run that french.train.yaml makes, sized for two cores.
formatVersion: 1
name: SmolLM2-135M on French
base: HuggingFaceTB/SmolLM2-135M
checkpoints: ./runs/french/checkpoint-50
parallel: [data/eng_Latn.dev, data/fra_Latn.dev]
pairs: 100
tasks:
  - { task: "sib200:data/sib200/fra_Latn", name: SIB-200, limit: 49, fixedShots: true }
text:
  eng: data/eng_Latn.dev
  fra: data/fra_Latn.dev
window: 256
tokens: 3072
lossBytes: 2500
controls: full
out: studies/french
