import { spawnSync } from "node:child_process";
import { findPython } from "../src/cluster/torchrun/python.js";

/** Whether to skip tests that need PyTorch, transformers and perhaps another package, saying so. In CI they fail instead. */
export async function lacksPython(tests, other?) {
  const missing = await findPython("cpu").then(
    ({ python }) => {
      const probe = `import importlib.metadata as own; own.version("${other}")`;
      return other && spawnSync(python, ["-c", probe]).status !== 0 ? `${python} has no ${other}.` : undefined;
    },
    (error) => error.message,
  );
  if (missing === undefined || process.env.CI) return false;
  process.stderr.write(`Skipping ${tests}. ${missing}\n`);
  return true;
}
