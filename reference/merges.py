"""Writes test/fixtures/merges.json: what mergekit makes of cptscope's recipes, for each pair in merge-pairs.ts."""

import json
import shutil
import subprocess
import tempfile
from pathlib import Path

import yaml
from fixture_files import FIXTURES, ROOT, write_json
from mergekit.config import MergeConfiguration
from mergekit.merge import run_merge
from mergekit.options import MergeOptions


def run_cptscope(action: str, folder: str) -> bytes:
    return subprocess.check_output(["npx", "tsx", "reference/merge-pairs.ts", action, folder], cwd=ROOT)


def merge(recipe: Path) -> None:
    """As mergekit-yaml does. A merge that fails leaves no folder."""
    out = recipe.with_suffix("")
    options = MergeOptions(lora_merge_cache=str(recipe.with_name("cache")), quiet=True)
    # mergekit remembers models by their paths, which are the same in every recipe.
    text = recipe.read_text().replace('"./', f'"{recipe.parent}/')
    try:
        run_merge(MergeConfiguration.model_validate(yaml.safe_load(text)), str(out), options)
    except Exception as error:
        print(f"{recipe.parent.name}: {error!r:.200}")
        shutil.rmtree(out, ignore_errors=True)


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        run_cptscope("write", scratch)
        for recipe in sorted(Path(scratch).glob("*/*.yml")):
            merge(recipe)
        write_json(FIXTURES / "merges.json", json.loads(run_cptscope("read", scratch)))


if __name__ == "__main__":
    main()
