// A Hub on the loopback address. Like the real one, it pages its listings and redirects large files to another origin.
import { createHash } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { onTestFinished, vi } from "vitest";
import { scratchFolder } from "../scratch.js";

const PAGE_SIZE = 5;
const LARGE_FILE = /\.(safetensors|bin|parquet|model|gz)$/;

const hex = (algorithm, ...parts) =>
  parts.reduce((hash, part) => hash.update(part), createHash(algorithm)).digest("hex");

/**
 * Starts a Hub for the running test, and points HF_ENDPOINT and an empty HF_HOME at it until the test ends.
 *
 *   const hub = await startHub();
 *   hub.publish("owner/model", { "config.json": "{}" }, { revision: "step100" });
 *   hub.publish("datasets/facebook/belebele", { "data/eus_Latn.jsonl": lines }, { gatedBy: "hf_token" });
 *
 * `hub.requests` records what was asked. `hub.intercept = (request, response) => true` answers in the Hub's place.
 */
export async function startHub() {
  const repositories = new Map();
  const blobs = new Map();
  const hub = { requests: [], intercept: undefined, publish, stop, url: "", storageUrl: "", home: scratchFolder() };

  function publish(name, contents, { revision = "main", gatedBy = undefined, isTag = false } = {}) {
    const files = Object.entries(contents).map(([path, content]) => {
      const bytes = Buffer.from(content);
      const oid = hex("sha1", `blob ${bytes.length}\0`, bytes);
      const lfs = LARGE_FILE.test(path) ? { oid: hex("sha256", bytes), size: bytes.length } : undefined;
      blobs.set(lfs?.oid ?? oid, bytes);
      return { type: "file", path, size: bytes.length, oid, lfs };
    });
    const commit = hex("sha1", JSON.stringify(files));
    const key = name.startsWith("datasets/") ? name : `models/${name}`;
    const repository = repositories.get(key) ?? { commits: new Map(), refs: new Map(), gatedBy };
    repository.commits.set(commit, files);
    repository.refs.set(revision, { commit, isTag });
    repositories.set(key, repository);
    return commit;
  }

  function answerAsHub(request, response) {
    const url = new URL(request.url, hub.url);
    const parts = url.pathname.slice(1).split("/").map(decodeURIComponent);
    const [type, owner, name, action, revision, ...rest] =
      parts[0] === "api" ? parts.slice(1) : parts[0] === "datasets" ? parts : ["models", ...parts];
    const refuse = (status, code) => response.writeHead(status, { "x-error-code": code }).end();
    const send = (value, headers = {}) => response.writeHead(200, headers).end(JSON.stringify(value));

    const repository = repositories.get(`${type}/${owner}/${name}`);
    if (!repository) return refuse(401, "RepoNotFound");
    if (action === "refs") {
      const named = (tags) => [...repository.refs].filter(([, ref]) => ref.isTag === tags).map(([name]) => ({ name }));
      return send({ branches: named(false), tags: named(true) });
    }
    const commit = repository.refs.get(revision)?.commit ?? revision;
    const files = repository.commits.get(commit);
    if (!files) return refuse(404, "RevisionNotFound");
    if (action === "revision") return send({ sha: commit });

    const path = rest.join("/");
    const isShutOut = repository.gatedBy && request.headers.authorization !== `Bearer ${repository.gatedBy}`;
    if (action === "tree") {
      const entries = entriesOf(files, path);
      if (entries.length === 0) return refuse(404, "EntryNotFound");
      const start = Number(url.searchParams.get("cursor"));
      url.searchParams.set("cursor", `${start + PAGE_SIZE}`);
      return send(
        entries
          .slice(start, start + PAGE_SIZE)
          .map((entry) => (isShutOut && entry.lfs ? { ...entry, lfs: { oid: "*".repeat(64) } } : entry)),
        start + PAGE_SIZE < entries.length ? { link: `<${url}>; rel="next"` } : {},
      );
    }
    if (isShutOut) return refuse(request.headers.authorization ? 403 : 401, "GatedRepo");
    const file = files.find((file) => file.path === path);
    if (!file) return refuse(404, "EntryNotFound");
    if (file.lfs) return response.writeHead(302, { location: `${hub.storageUrl}/storage/${file.lfs.oid}` }).end();
    return sendBytes(request, response, blobs.get(file.oid));
  }

  const servers = [
    answerAsHub,
    (request, response) => sendBytes(request, response, blobs.get(request.url.replace("/storage/", ""))),
  ].map((answer) =>
    createServer((request, response) => {
      hub.requests.push({ url: request.url, headers: request.headers });
      if (!hub.intercept?.(request, response)) answer(request, response);
    }).listen(0, "127.0.0.1"),
  );
  await Promise.all(servers.map((server) => once(server, "listening")));
  [hub.url, hub.storageUrl] = servers.map((server) => `http://127.0.0.1:${server.address().port}`);

  function stop() {
    for (const server of servers) server.close().closeAllConnections();
  }

  vi.stubEnv("HF_ENDPOINT", hub.url);
  vi.stubEnv("HF_HOME", hub.home);
  vi.stubEnv("HF_HUB_OFFLINE", "0");
  for (const name of ["HF_TOKEN_PATH", "HUGGING_FACE_HUB_TOKEN", "HUGGINGFACE_HUB_CACHE"]) vi.stubEnv(name, "");
  onTestFinished(() => {
    stop();
    vi.unstubAllEnvs();
  });
  return hub;
}

function entriesOf(files, folder) {
  const prefix = folder ? `${folder}/` : "";
  const entries = new Map();
  for (const file of files.filter((file) => file.path.startsWith(prefix))) {
    const path = prefix + file.path.slice(prefix.length).split("/")[0];
    entries.set(path, path === file.path ? file : { type: "directory", path, size: 0 });
  }
  return [...entries.values()];
}

function sendBytes(request, response, bytes) {
  const start = Number(/^bytes=(\d+)-$/.exec(request.headers.range ?? "")?.[1] ?? 0);
  const range = start > 0 ? { "content-range": `bytes ${start}-${bytes.length - 1}/${bytes.length}` } : {};
  response.writeHead(start > 0 ? 206 : 200, { ...range, "content-length": bytes.length - start });
  response.end(bytes.subarray(start));
}
