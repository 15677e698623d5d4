# The study of the run that basque.train.yaml makes, sized for two cores.
formatVersion: 1
name: SmolLM2-135M on Basque
base: HuggingFaceTB/SmolLM2-135M
checkpoints: ./runs/basque/checkpoint-50
parallel: [data/eng_Latn.dev, data/eus_Latn.dev]
pairs: 40
text:
  eng: data/newstest2019-src.eng.txt
  eus: data/newstest2019-ref.eus.txt
window: 256
tokens: 3072
lossBytes: 2000
controls: full
out: studies/basque
