// Installs buzz and its SDKs outside the checkout, as users do. `task test:install` runs this.
// It takes the last commit, and the programs in docs/getting-started.md.
import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { createHash } from "node:crypto";
import { mkdir, mkdtemp, readdir, readFile, rm, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, before, test } from "node:test";
import { fileURLToPath, pathToFileURL } from "node:url";
import { promisify } from "node:util";
import { launch } from "../browser/browser.mjs";
import { eventually } from "../browser/fixture.mjs";
import { startProcess } from "../browser/node.mjs";

const MODULE = "github.com/buzz/buzz";
const scratch = await mkdtemp(join(tmpdir(), "buzz-install-"));
const clone = join(scratch, "clone");
const installed = join(scratch, "bin", "buzz");
const env = {
  ...Object.fromEntries(Object.entries(process.env).filter(([name]) => !/^(BUZZ_|NODE_TEST)/.test(name))),
  NO_COLOR: "1",
  GOBIN: join(scratch, "bin"),
  // Go fetches the module with git, and git finds it in the clone and nowhere else.
  GOPRIVATE: "github.com/buzz",
  GIT_ALLOW_PROTOCOL: "file",
  GIT_CONFIG_COUNT: "1",
  GIT_CONFIG_KEY_0: `url.${pathToFileURL(clone)}.insteadOf`,
  GIT_CONFIG_VALUE_0: `https://${MODULE}`,
};
let browser, commit, node;

async function run(cwd, program, ...args) {
  const { stdout } = await promisify(execFile)(program, args, { cwd, env }).catch((error) => {
    throw new Error(error.message + error.stdout);
  });
  return stdout.trim();
}

/** Writes the guide's code block that starts by naming `file`. */
async function copyFromGuide(dir, file) {
  const guide = await readFile(join(clone, "docs/getting-started.md"), "utf8");
  const block = guide.split(/^```.*\n/m).find((text) => text.startsWith(`// ${file}\n`));
  assert.ok(block, `the guide has no ${file}`);
  await writeFile(join(dir, file), block);
}

/** Starts a program that prints a URL, and opens that until test `t` ends. */
async function open(t, cwd, program, ...args) {
  const server = await startProcess(args, /http:\/\/127\.0\.0\.1:\d+\//, program, { cwd, env });
  const page = await browser.newPage();
  t.after(() => page.close().finally(server.stop));
  await page.goto(server.match[0]);
  return (selector, pattern) =>
    eventually(async () => assert.match(await page.$eval(selector, (e) => e.textContent), pattern));
}

async function runsTheDemo(t, binary) {
  const shows = await open(t, scratch, binary, "demo");
  await shows("#status", /WebTransport/);
  await shows("#ours .price-age", /\d ms$/);
}

before(async () => {
  await run(scratch, "git", "clone", "--quiet", fileURLToPath(new URL("../..", import.meta.url)), clone);
  commit = await run(clone, "git", "rev-parse", "HEAD");
  await run(scratch, "go", "install", `${MODULE}/cmd/buzz@${commit}`);
  const serve = ["serve", "--listen=127.0.0.1:0", "--api-listen=127.0.0.1:0"];
  node = await startProcess(serve, /msg=listening.* api=(\S+)\s/, installed, { cwd: scratch, env });
  env.BUZZ_API = node.match[1];
  env.BUZZ_API_KEY = (await readFile(join(scratch, "buzz-data/api-key"), "utf8")).trim();
  browser = await launch("chromium");
});

after(async () => {
  await Promise.all([browser?.close(), node?.stop()]);
  await rm(scratch, { recursive: true });
});

test("the binary from `go install` knows its commit, and runs the demo", async (t) => {
  assert.match(await run(scratch, installed, "version"), new RegExp(`^buzz v\\S*(${commit.slice(0, 12)}|\\.\\d+),`));
  await runsTheDemo(t, installed);
});

test("a new Go module gets an event, and links no server, gossip or storage code", async () => {
  const app = join(scratch, "ticker");
  await mkdir(app);
  await run(app, "go", "mod", "init", "ticker");
  await run(app, "go", "get", `${MODULE}/client@${commit}`);
  await copyFromGuide(app, "main.go");
  assert.equal(await run(app, "go", "run", "."), 'prices.coffee {"usd":4}');

  const linked = (await run(app, "go", "list", "-deps", "-f", "{{if not .Standard}}{{.ImportPath}}{{end}}")).split(
    "\n",
  );
  const ours = linked.filter((path) => path.startsWith(MODULE)).map((path) => path.slice(MODULE.length));
  assert.deepEqual(ours.sort(), ["/client", "/codec", "/proto"]);
  const needed =
    /^(ticker$|golang\.org\/x\/|github\.com\/(buzz|quic-go|coder\/websocket|vmihailenco|dunglas\/httpsfv))/;
  assert.deepEqual(
    linked.filter((path) => !needed.test(path)),
    [],
  );
});

test("a new Vite app installs the packed SDK, has its types, and gets events", async (t) => {
  const web = join(clone, "web");
  await run(web, "npm", "ci", "--no-audit", "--no-fund");
  const tarball = (await run(web, "npm", "pack")).split("\n").at(-1);
  await run(
    scratch,
    "npm",
    "create",
    "--yes",
    "vite@9",
    "prices",
    "--",
    "--template",
    "vanilla-ts",
    "--no-interactive",
  );
  const app = join(scratch, "prices");
  await run(app, "npm", "install", "--no-audit", "--no-fund", join(web, tarball));
  assert.ok((await readdir(join(app, "node_modules/buzz-client"))).includes("LICENSE"));
  await copyFromGuide(app, "vite.config.js");
  await copyFromGuide(app, "src/main.ts");
  await run(app, "npm", "run", "build");

  await writeFile(join(app, "src/wrong.ts"), 'import { connect } from "buzz-client";\nconnect({ credentials: 7 });\n');
  await assert.rejects(run(app, "npx", "--no", "tsc"), /wrong\.ts.*not assignable to type 'CredentialsSource'/);

  for (const [mode, usd] of [
    ["dev", 13],
    ["preview", 14],
  ]) {
    const shows = await open(t, app, process.execPath, "node_modules/vite/bin/vite.js", mode, "--host=127.0.0.1");
    await shows("#app", /(?<!dis)connected/);
    await run(scratch, installed, "pub", "--key=bid", "prices.tea", JSON.stringify({ usd }));
    await shows("#app", new RegExp(`prices.tea costs ${usd}`));
  }
});

test("the binary from a release archive is static and stamped, and runs the demo", async (t) => {
  const [os, arch] = (await run(clone, "go", "env", "GOOS", "GOARCH")).split("\n");
  const out = join(scratch, "release");
  await run(clone, "deploy/release.sh", out, "v1.2.3-test", `${os}/${arch}`);
  const name = `buzz_v1.2.3-test_${os}_${arch}`;
  const sum = createHash("sha256")
    .update(await readFile(join(out, `${name}.tar.gz`)))
    .digest("hex");
  assert.equal(await readFile(join(out, "SHA256SUMS"), "utf8"), `${sum}  ${name}.tar.gz\n`);

  await run(out, "tar", "-xzf", `${name}.tar.gz`);
  const binary = join(out, name, "buzz");
  assert.match(await run(out, "go", "version", "-m", binary), /CGO_ENABLED=0/);
  assert.match(await run(out, binary, "version"), /^buzz v1\.2\.3-test,/);
  assert.match(
    await readFile(join(out, name, "THIRD-PARTY-LICENSES"), "utf8"),
    /memberlist@v[^=]+Mozilla Public License/,
  );
  await runsTheDemo(t, binary);
});
