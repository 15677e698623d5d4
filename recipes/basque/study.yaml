# Finds the hub for experiment.yaml before any training. The base is its own checkpoint, so expect no verdicts.
# The pairs are French, since the model knows too little Basque to show a hub for it.
formatVersion: 1
name: The hub of SmolLM2-135M
base: HuggingFaceTB/SmolLM2-135M
checkpoints: HuggingFaceTB/SmolLM2-135M
parallel: [data/eng_Latn.dev, data/fra_Latn.dev]
pairs: 100
# Only retrieval matters, so the rest is as small as it goes.
window: 256
tokens: 512
lossBytes: 0
draws: 1
health: false
out: study
