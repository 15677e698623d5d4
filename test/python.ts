import { findPython } from "../src/cluster/torchrun/python.js";

/** Whether to skip tests that need PyTorch and transformers, saying so. In CI they fail instead. */
export async function lacksPython(tests) {
  const missing = await findPython("cpu").then(
    () => undefined,
    (error) => error.message,
  );
  if (missing === undefined || process.env.CI) return false;
  process.stderr.write(`Skipping ${tests}. ${missing}\n`);
  return true;
}
