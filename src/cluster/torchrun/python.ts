import { execFile } from "node:child_process";
import { promisify } from "node:util";
import { pythonCommand } from "../../backend/torch/worker.js";
import { codeOf, InputError, messageOf } from "../../support/errors.js";

/** The first with a public `fully_shard`, and the first to read `rope_parameters`, which earlier ones pass over in silence. */
const OLDEST = { torch: "2.6", transformers: "5.0", safetensors: "0.4" };

/** Reads versions without importing, which takes seconds. Importing torch is needed only to count GPUs. */
const PROBE = `
import importlib.metadata, json, sys
versions, gpus = {}, 0
for name in sys.argv[2:]:
    try:
        versions[name] = importlib.metadata.version(name)
    except importlib.metadata.PackageNotFoundError:
        pass
if "torch" in versions and sys.argv[1] != "cpu":
    import torch
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
print()
print(json.dumps({"versions": versions, "gpus": gpus}))
`;

const byNumbers = new Intl.Collator("en", { numeric: true }).compare;

/** The interpreter that runs the workers, and the GPUs that it sees. With the device `cpu`, none are counted. */
export async function findPython(device = "any"): Promise<{ python: string; gpus: number }> {
  const python = pythonCommand();
  const packages = Object.entries(OLDEST);
  const refuse = (cause: string): InputError =>
    new InputError(
      `--executor torchrun needs Python 3.10 or later with PyTorch, but ${cause}. Run "python3 -m pip install ` +
        `${packages.map(([name, version]) => `'${name}>=${version}'`).join(" ")}", or set CPTSCOPE_PYTHON to an ` +
        "interpreter that has them.",
    );
  let found: { versions: Record<string, string | undefined>; gpus: number };
  try {
    const { stdout } = await promisify(execFile)(python, ["-c", PROBE, device, ...Object.keys(OLDEST)]);
    found = JSON.parse(stdout.trim().split("\n").at(-1) ?? "");
  } catch (error) {
    const lastLine = messageOf(error).trim().split("\n").at(-1);
    throw refuse(codeOf(error) === "ENOENT" ? `${python} was not found` : `${python} failed (${lastLine})`);
  }
  const problems = packages.flatMap(([name, oldest]) => {
    const version = found.versions[name];
    if (version === undefined) return `no ${name}`;
    return byNumbers(version, oldest) < 0 ? `only ${name} ${version}` : [];
  });
  if (problems.length > 0) throw refuse(`${python} has ${problems.join(" and ")}`);
  return { python, gpus: found.gpus };
}
