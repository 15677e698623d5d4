# The study of the full arm of experiment.yaml, sized for two cores.
formatVersion: 1
name: SmolLM2-135M on Basque
base: HuggingFaceTB/SmolLM2-135M
checkpoints: ./experiment/arms/full
parallel: [data/eng_Latn.dev, data/eus_Latn.dev]
pairs: 96
tasks:
  - { task: "sib200:data/sib200/eus_Latn", name: SIB-200, limit: 14, fixedShots: true }
text:
  eng: data/newstest2019-src.eng.txt
  eus: data/newstest2019-ref.eus.txt
window: 512
tokens: 8192
lossBytes: 2500
draws: 3
controls: full
out: study
