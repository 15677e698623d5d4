"""Writes test/fixtures/merges: recipes of cptscope's, with what mergekit makes of them. Build cptscope first."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from attribution import FAMILIES, write_checkpoint
from fixture_files import FIXTURES, ROOT, write_json

OUT = FIXTURES / "merges"
# A head of its own; a tied one, with a matrix name that two tensors share; and names that end alike.
TAKES = {
    "mistral": "all:0.3+ffn@1:0.8+q_proj@0+final-norm:0+head:0.55",
    "gpt2": "embeddings:0.25+mlp.c_proj.weight@0:0.6+attn.c_proj.bias@1+norms:0.1",
    "qwen3": "final-norm:0.9+self_attn.q_norm.weight@1:0.4+head:0.2",
}
RECIPE = """
const { openPair, hybridOf } = await import(`${process.argv[1]}/model/hybrid.js`);
const { recipeOfBlend } = await import(`${process.argv[1]}/model/mergekit.js`);
const { selectShares } = await import(`${process.argv[1]}/model/selector.js`);
const { base, model } = await openPair({ base: "./base", model: "./model" }, { notice() {} });
const take = process.argv[2];
process.stdout.write(recipeOfBlend(base, model, take, hybridOf(base, model, selectShares(model.architecture, take))));
"""


def merge(family: str, take: str, scratch: Path) -> None:
    shutil.copytree(FAMILIES / family, scratch / "base", ignore=shutil.ignore_patterns("gradients.*"))
    (scratch / "model").mkdir()
    write_checkpoint(FAMILIES / family, scratch / "model")
    for folder in ("base", "model"):
        for file in FAMILIES.glob("tokenizer*"):
            shutil.copy(file, scratch / folder)
    recipe = OUT / f"{family}.yml"
    command = ["node", "--input-type=module", "--eval", RECIPE, (ROOT / "dist").as_uri(), take]
    recipe.write_bytes(subprocess.check_output(command, cwd=scratch))
    subprocess.run([Path(sys.executable).with_name("mergekit-yaml"), recipe, "merged"], cwd=scratch, check=True)
    [weights] = (scratch / "merged").glob("*.safetensors")
    shutil.copyfile(weights, OUT / f"{family}.safetensors")


def main() -> None:
    write_json(OUT / "takes.json", TAKES)
    for family, take in TAKES.items():
        with tempfile.TemporaryDirectory() as scratch:
            merge(family, take, Path(scratch))


if __name__ == "__main__":
    main()
